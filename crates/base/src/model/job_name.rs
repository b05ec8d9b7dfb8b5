//! The template for a job's name in ClusterCockpit, whose search finds a job by any part of that.

use anyhow::{Context, Result};

use super::{Run, meta};
use crate::sys::text::excerpt;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    Id,
    Name,
    DagNode,
    RunNumber,
}

const FIELDS: [(&str, Part); 4] = [
    ("id", Part::Id),
    ("name", Part::Name),
    ("node", Part::DagNode),
    ("run", Part::RunNumber),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobName(Vec<Part>);

impl Default for JobName {
    fn default() -> Self {
        Self(vec![Part::Name])
    }
}

impl JobName {
    pub fn parse(template: &str) -> Result<Self> {
        let mut parts = Vec::new();
        let mut rest = template;
        while let Some((text, after)) = rest.split_once('{') {
            let (name, after) = after.split_once('}').context("a { is not closed")?;
            let field = FIELDS
                .into_iter()
                .find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
            let (_, part) = field.with_context(|| {
                format!(
                    "{} is none of the fields {{id}}, {{name}}, {{node}} and {{run}}",
                    excerpt(name)
                )
            })?;
            parts.extend([Part::Text(text.into()), part]);
            rest = after;
        }
        parts.push(Part::Text(rest.into()));
        Ok(Self(parts))
    }

    /// A field that the run lacks leaves no double space.
    pub fn of(&self, run: &Run, number: u32) -> String {
        let number = number.to_string();
        let id = run.written_id();
        let mut name = String::new();
        for part in &self.0 {
            let value = match part {
                Part::Text(text) => text,
                Part::Id => &id,
                Part::Name => run.meta(meta::JOB_NAME).unwrap_or_default(),
                Part::DagNode => run.meta(meta::DAG_NODE).unwrap_or_default(),
                Part::RunNumber => &number,
            };
            if value.is_empty() && !matches!(part, Part::Text(_)) && name.ends_with(' ') {
                name.pop();
            }
            name.push_str(value);
        }
        name
    }

    /// The part of every name of this job that tells it from the others. `None` without `{id}`.
    pub fn mark_of(&self, job: &str) -> Option<String> {
        let position = self.0.iter().position(|part| *part == Part::Id)?;
        // Without what follows it, 12.3 would find 12.30 too.
        match self.0.get(position + 1) {
            Some(Part::Text(text)) => Some(format!("{job}{text}")),
            _ => Some(job.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_in_each_field_once() {
        let mut run = crate::testing::run("12.3", 1);
        run.meta.push((meta::JOB_NAME.into(), "a {id}".into()));
        let name = |template, run: &Run| JobName::parse(template).unwrap().of(run, 2);
        assert_eq!(name("{id} {node} {Name}", &run), "12.3 a {id}");
        run.meta.push((meta::DAG_NODE.into(), "B".into()));
        assert_eq!(name("{id}/{ run } {node}", &run), "12.3/2 B");
        for (template, cause) in [("{id", "not closed"), ("{user}", "none of the fields")] {
            assert!(
                JobName::parse(template)
                    .unwrap_err()
                    .to_string()
                    .contains(cause)
            );
        }
    }
}
