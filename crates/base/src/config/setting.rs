//! One setting: its names, the type of its value, and its place in the `Settings`.

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;

use super::{Secret, Settings, value::Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A key in `slurm-sync.toml`.
    Key,
    /// A knob in HTCondor's configuration.
    Knob,
    /// A key in the `config.json` of cc-slurm-adapter.
    Adapter,
}

/// Where a value of this type goes.
type Place<T> = fn(&mut Settings) -> &mut T;
/// The path is the directory at which a relative path starts.
type Store = Box<dyn Fn(&mut Settings, &Value, Option<&Path>) -> Result<()> + Send + Sync>;

pub struct Setting {
    names: Vec<(Form, &'static str)>,
    store: Store,
}

/// A setting that has its names, and no type yet.
pub struct Named(Vec<(Form, &'static str)>);

pub fn key(name: &'static str) -> Named {
    Named(vec![(Form::Key, name)])
}

pub fn knob(name: &'static str) -> Named {
    Named(vec![(Form::Knob, name)])
}

pub fn adapter(name: &'static str) -> Named {
    Named(vec![(Form::Adapter, name)])
}

impl Named {
    pub fn knob(mut self, name: &'static str) -> Self {
        self.0.push((Form::Knob, name));
        self
    }

    pub fn adapter(mut self, name: &'static str) -> Self {
        self.0.push((Form::Adapter, name));
        self
    }

    /// For a value that does more than fill one place.
    pub fn stored_by(
        self,
        store: impl Fn(&mut Settings, &Value) -> Result<()> + Send + Sync + 'static,
    ) -> Setting {
        Setting {
            names: self.0,
            store: Box::new(move |settings, value, _| store(settings, value)),
        }
    }

    /// The place can be an `Option` of what is read.
    pub fn read_by<Read, Kept: From<Read> + 'static>(
        self,
        read: impl Fn(&Value) -> Result<Read> + Send + Sync + 'static,
        place: Place<Kept>,
    ) -> Setting {
        self.stored_by(move |settings, value| {
            *place(settings) = read(value)?.into();
            Ok(())
        })
    }

    pub fn parsed_by<Read: 'static, Kept: From<Read> + 'static>(
        self,
        parse: fn(&str) -> Result<Read>,
        place: Place<Kept>,
    ) -> Setting {
        self.read_by(move |value| parse(&value.text()?), place)
    }

    pub fn text<Kept: From<String> + 'static>(self, place: Place<Kept>) -> Setting {
        self.read_by(Value::text, place)
    }

    pub fn truth(self, place: Place<bool>) -> Setting {
        self.read_by(Value::truth, place)
    }

    pub fn number<Kept: From<u32> + 'static>(
        self,
        allowed: RangeInclusive<u32>,
        place: Place<Kept>,
    ) -> Setting {
        self.read_by(move |value| value.whole(allowed.clone()), place)
    }

    pub fn size(self, allowed: RangeInclusive<u32>, place: Place<usize>) -> Setting {
        self.read_by(
            move |value| Ok(value.whole(allowed.clone())? as usize),
            place,
        )
    }

    pub fn seconds<Kept: From<Duration> + 'static>(
        self,
        allowed: RangeInclusive<u32>,
        place: Place<Kept>,
    ) -> Setting {
        self.read_by(move |value| value.seconds(allowed.clone()), place)
    }

    pub fn one_of<Kept: Copy + Sync>(
        self,
        choices: &'static [(&str, Kept)],
        place: Place<Kept>,
    ) -> Setting {
        self.read_by(move |value| value.one_of(choices), place)
    }

    pub fn path_stored_by(
        self,
        store: impl Fn(&mut Settings, PathBuf) + Send + Sync + 'static,
    ) -> Setting {
        Setting {
            names: self.0,
            store: Box::new(move |settings, value, directory| {
                store(settings, value.path(directory)?);
                Ok(())
            }),
        }
    }

    pub fn path<Kept: From<PathBuf> + 'static>(self, place: Place<Kept>) -> Setting {
        self.path_stored_by(move |settings, path| *place(settings) = path.into())
    }

    pub fn secret_file(self, place: Place<Option<Secret>>) -> Setting {
        self.path_stored_by(move |settings, path| *place(settings) = Some(Secret::File(path)))
    }
}

impl Setting {
    pub fn name(&self, form: Form) -> Option<&'static str> {
        let (_, name) = self.names.iter().find(|(other, _)| *other == form)?;
        Some(name)
    }

    /// `directory` is where a relative path starts.
    pub(super) fn set(
        &self,
        form: Form,
        settings: &mut Settings,
        value: &Value,
        directory: Option<&Path>,
    ) -> Result<()> {
        if value.is_blank() {
            return Ok(());
        }
        let checksum = crc32fast::hash(format!("{value:?}").as_bytes());
        let name = self.name(form).unwrap_or_default();
        settings.fingerprint.insert(name.into(), checksum);
        (self.store)(settings, value, directory)
    }
}
