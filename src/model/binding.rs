//! Whose runs a ledger holds and where they go, now and earlier.
//!
//! The ledger stores this as JSON, so the field names are a format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Origin;

/// The owner of a record: a schedd's name, or Slurm's `ClusterName`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The scheduler has told it.
    Told(String),
    /// A saved output does not name its scheduler. The first one that answers takes over.
    Assumed(String),
}

impl Source {
    pub fn name(&self) -> &str {
        let (Self::Told(name) | Self::Assumed(name)) = self;
        name
    }
}

/// A schedd that moves between hosts has a name that ends in `@`. 0.2 added the host that it was on.
fn is_older_spelling(older: &str, name: &str) -> bool {
    name.ends_with('@') && older != name && older.starts_with(name)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aspect {
    Source,
    Cluster,
    SubmitId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub aspect: Aspect,
    pub from: String,
    pub to: String,
    pub time: i64,
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (aspect, consequence) = match self.aspect {
            Aspect::Source => ("source", "records of either are ours"),
            Aspect::Cluster => (
                "cluster name",
                "runs that began under the old name also end there",
            ),
            Aspect::SubmitId => ("submit id", "earlier runs keep their ids"),
        };
        write!(
            out,
            "the {aspect} has changed from {} to {}; {consequence}",
            self.from, self.to
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the scheduler that answers is {answering}, but the ledger belongs to {owner}; ask the right one \
     (SLURM_CONF, slurm_conf or --local-name), give this one its own state directory, or if it was renamed run: ccsync rebind"
)]
pub struct OtherSource {
    pub owner: String,
    pub answering: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Binding {
    source: Option<Source>,
    /// In ClusterCockpit.
    cluster: Option<String>,
    submit_id: Option<u8>,
    /// The oldest comes first.
    changes: Vec<Change>,
}

impl Binding {
    pub fn source(&self) -> Option<&str> {
        self.source.as_ref().map(Source::name)
    }

    /// Not one that is only assumed.
    pub fn told_source(&self) -> Option<&str> {
        match &self.source {
            Some(Source::Told(name)) => Some(name),
            _ => None,
        }
    }

    pub fn cluster(&self) -> Option<&str> {
        self.cluster.as_deref()
    }

    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    fn former(&self, aspect: Aspect) -> impl Iterator<Item = &str> {
        let changes = self
            .changes
            .iter()
            .filter(move |change| change.aspect == aspect);
        changes.map(|change| change.from.as_str())
    }

    /// Its present name and those that it has had.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.source().into_iter().chain(self.former(Aspect::Source))
    }

    /// Whether a record with this source is ours.
    pub fn has_source(&self, name: &str) -> bool {
        self.sources()
            .any(|ours| ours == name || is_older_spelling(name, ours))
    }

    /// Where our runs may be. The present cluster comes first.
    pub fn clusters(&self) -> Vec<&str> {
        let mut clusters = Vec::from_iter(self.cluster());
        for former in self.former(Aspect::Cluster) {
            if !clusters.contains(&former) {
                clusters.push(former);
            }
        }
        clusters
    }

    /// Each way in which our runs have been given their ids.
    pub fn origins(&self, present: Origin) -> Vec<Origin> {
        let former = self
            .former(Aspect::SubmitId)
            .filter_map(|id| id.parse().ok());
        let mut origins = vec![present];
        origins.extend(former.map(|submit_id| Origin::Condor { submit_id }));
        origins
    }

    /// Takes the first source that it is shown, and refuses any other.
    pub fn admit(&mut self, source: Source, now: i64) -> Result<(), OtherSource> {
        match (&self.source, &source) {
            (None, _) | (Some(Source::Assumed(_)), Source::Told(_)) => self.rename(source, now),
            (Some(Source::Told(owner)), Source::Told(answering))
                if is_older_spelling(owner, answering) =>
            {
                self.rename(source, now)
            }
            (Some(Source::Told(owner)), Source::Told(answering)) if owner != answering => {
                return Err(OtherSource {
                    owner: owner.clone(),
                    answering: answering.clone(),
                });
            }
            (Some(_), _) => {}
        }
        Ok(())
    }

    pub fn rename(&mut self, source: Source, now: i64) {
        let to = source.name().to_owned();
        let from = self
            .source
            .replace(source)
            .map(|former| former.name().to_owned());
        self.note_change(Aspect::Source, from, to, now);
    }

    /// Goes along with the settings.
    pub fn follow(&mut self, origin: Origin, cluster: Option<&str>, now: i64) {
        if let Some(cluster) = cluster {
            let former = self.cluster.replace(cluster.into());
            self.note_change(Aspect::Cluster, former, cluster.into(), now);
        }
        if let Some(id) = origin.submit_id() {
            let former = self.submit_id.replace(id).map(|id| id.to_string());
            self.note_change(Aspect::SubmitId, former, id.to_string(), now);
        }
    }

    fn note_change(&mut self, aspect: Aspect, from: Option<String>, to: String, time: i64) {
        if let Some(from) = from
            && from != to
        {
            self.changes.push(Change {
                aspect,
                from,
                to,
                time,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_to_the_first_scheduler_that_answers() {
        let mut binding = Binding::default();
        for source in [
            Source::Assumed("file".into()),
            Source::Told("a".into()),
            Source::Assumed("x".into()),
        ] {
            binding.admit(source, 0).unwrap();
        }
        let refusal = binding.admit(Source::Told("b".into()), 0).unwrap_err();
        assert_eq!((&*refusal.owner, &*refusal.answering), ("a", "b"));
        binding.rename(Source::Told("b".into()), 0);
        assert_eq!(Vec::from_iter(binding.sources()), ["b", "file", "a"]);
    }

    #[test]
    fn a_schedd_that_moves_keeps_what_was_recorded_under_each_host() {
        let mut binding = Binding::default();
        for name in ["had@a.example.org", "had@"] {
            binding.admit(Source::Told(name.into()), 0).unwrap();
        }
        assert_eq!(binding.source(), Some("had@"));
        assert!(binding.has_source("had@b.example.org"));
        assert!(!binding.has_source("hadron@a.example.org"));
    }

    #[test]
    fn remembers_each_cluster_and_submit_id() {
        let mut binding = Binding::default();
        for (submit_id, cluster) in [(0, "a"), (0, "b"), (2, "a"), (2, "a")] {
            binding.follow(Origin::Condor { submit_id }, Some(cluster), 0);
        }
        assert_eq!(
            (binding.clusters(), binding.changes().len()),
            (vec!["a", "b"], 3)
        );
        assert!(
            binding
                .origins(Origin::Condor { submit_id: 2 })
                .contains(&Origin::Condor { submit_id: 0 })
        );
    }
}
