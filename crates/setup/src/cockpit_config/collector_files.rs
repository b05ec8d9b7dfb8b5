//! `collector.json`, and the files in which it may keep its parts, such as `"sinks-file": "sinks.json"`.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{document::Document, output::Draft};

/// Those to which we add.
const PARTS: [&str; 4] = ["main", "collectors", "router", "sinks"];

pub struct CollectorFiles {
    main: Document,
    parts: Vec<(&'static str, Document)>,
}

/// The name is one on the nodes. Nothing outside `directory` is ours to change.
fn local_path(directory: &Path, name: &Path) -> PathBuf {
    let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if name.components().all(stays_inside) {
        directory.join(name)
    } else {
        directory.join(name.file_name().unwrap_or_default())
    }
}

/// The first key that names a file for one of the parts.
pub fn key_of_a_file(settings: &Value) -> Option<String> {
    let mut keys = PARTS.iter().map(|part| format!("{part}-file"));
    keys.find(|key| settings.get(key).is_some())
}

fn read_part(main: &Document, part: &str, directory: &Path) -> Result<Option<Document>> {
    let Some(name) = main.json.get(format!("{part}-file")) else {
        return Ok(None);
    };
    ensure!(
        main.json.get(part).is_none(),
        "it has both {part} and {part}-file, of which the collector takes one at random; delete one of the two"
    );
    let name = name
        .as_str()
        .with_context(|| format!("{part}-file must be a file's name"))?;
    let path = local_path(directory, Path::new(name));
    ensure!(
        path.is_file(),
        "its {part}-file is {name}, and there is no {}; copy that file there",
        path.display()
    );
    Document::read(path).map(Some)
}

impl CollectorFiles {
    pub fn read(directory: &Path) -> Result<Self> {
        let main = Document::read(directory.join("collector.json"))?;
        let mut parts = Vec::new();
        for part in PARTS {
            let document = read_part(&main, part, directory)
                .with_context(|| main.path.display().to_string())?;
            parts.extend(document.map(|document| (part, document)));
        }
        Ok(Self { main, parts })
    }

    /// The settings as one file would have them.
    pub fn joined(&self) -> Value {
        let mut settings = self.main.json.as_object().cloned().unwrap_or_default();
        for (part, document) in &self.parts {
            settings.remove(&format!("{part}-file"));
            settings.insert((*part).into(), document.json.clone());
        }
        settings.into()
    }

    /// Puts each part of `joined` where the collector reads it.
    pub fn into_drafts(mut self, joined: &Value) -> Vec<Draft> {
        for part in PARTS {
            match self.parts.iter_mut().find(|(name, _)| *name == part) {
                Some((_, document)) => document.json = joined[part].clone(),
                None => self.main.json[part] = joined[part].clone(),
            }
        }
        let mut drafts = vec![self.main.into_draft(vec![
            "it is new, as the template for the subclusters' files".into(),
        ])];
        for (_, document) in self.parts {
            drafts.push(document.into_draft(vec!["it is new".into()]));
        }
        drafts
    }
}
