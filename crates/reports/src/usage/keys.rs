//! Numbers the rows of a report by the values of their groups. A million rows take some tens of megabytes.

use std::{cmp::Ordering, collections::HashMap, rc::Rc};

/// The number of a row's key without its last value, and the number of that value.
type Link = (u32, u32);

const EMPTY_KEY: u32 = u32::MAX;

/// The keys that have one length, in the order in which they first came.
#[derive(Default)]
struct Level {
    links: Vec<Link>,
    numbers: HashMap<Link, u32>,
}

#[derive(Default)]
pub struct Keys {
    values: Vec<Rc<str>>,
    numbers_of_values: HashMap<Rc<str>, u32>,
    levels: Vec<Level>,
}

impl Keys {
    fn number_of_value(&mut self, value: &str) -> u32 {
        if let Some(&number) = self.numbers_of_values.get(value) {
            return number;
        }
        let (value, number) = (Rc::<str>::from(value), self.values.len() as u32);
        self.values.push(value.clone());
        self.numbers_of_values.insert(value, number);
        number
    }

    /// Rows are numbered from 0 as they first come. All keys have the same number of values, at least one.
    pub fn row_of(&mut self, key: &[String]) -> usize {
        self.levels.resize_with(key.len(), Level::default);
        let mut number = EMPTY_KEY;
        for (depth, value) in key.iter().enumerate() {
            let link = (number, self.number_of_value(value));
            let Level { links, numbers } = &mut self.levels[depth];
            number = *numbers.entry(link).or_insert_with(|| {
                links.push(link);
                links.len() as u32 - 1
            });
        }
        number as usize
    }

    pub fn key_of(&self, row: u32) -> Vec<&str> {
        let mut key = Vec::new();
        let mut number = row;
        for level in self.levels.iter().rev() {
            let (shorter, value) = level.links[number as usize];
            key.insert(0, &*self.values[value as usize]);
            number = shorter;
        }
        key
    }

    pub fn compare(&self, a: u32, b: u32) -> Ordering {
        self.compare_at(self.levels.len() - 1, a, b)
    }

    fn compare_at(&self, depth: usize, a: u32, b: u32) -> Ordering {
        let links = &self.levels[depth].links;
        let ((before_a, last_of_a), (before_b, last_of_b)) = (links[a as usize], links[b as usize]);
        if before_a == before_b {
            self.values[last_of_a as usize].cmp(&self.values[last_of_b as usize])
        } else {
            self.compare_at(depth - 1, before_a, before_b)
        }
    }
}
