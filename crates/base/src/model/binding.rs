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
    /// From a ledger of format 2, which added the host to a schedd's name that ends in `@`.
    /// The first answer of the schedd settles which of the two it is.
    MaybeWithHost(String),
}

impl Source {
    pub fn name(&self) -> &str {
        let (Self::Told(name) | Self::Assumed(name) | Self::MaybeWithHost(name)) = self;
        name
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aspect {
    Source,
    Cluster,
    SubmitId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renaming {
    pub aspect: Aspect,
    pub from: String,
    pub to: String,
    pub time: i64,
}

impl fmt::Display for Renaming {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (aspect, consequence) = match self.aspect {
            Aspect::Source => (
                "source",
                "ccsync takes the records under both names for its own",
            ),
            Aspect::Cluster => (
                "cluster name",
                "runs that began under the old name stay in the old cluster",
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
    "the scheduler that answers is {answering}, but the ledger belongs to {owner}; choose the right scheduler (SLURM_CONF, slurm_conf or --local-name), or give this scheduler its own state directory; if it was only renamed, run: ccsync rebind"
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
    changes: Vec<Renaming>,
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

    pub fn changes(&self) -> &[Renaming] {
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
        self.sources().any(|ours| ours == name)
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
        let is_taken = match (&self.source, &source) {
            (None, _) => true,
            (Some(_), Source::Assumed(_)) => return Ok(()),
            (Some(Source::Assumed(_)), _) => true,
            (Some(Source::Told(owner)), answering) => owner == answering.name(),
            (Some(Source::MaybeWithHost(owner)), answering) => {
                let name = answering.name();
                owner == name || (name.ends_with('@') && owner.starts_with(name))
            }
        };
        if !is_taken {
            return Err(OtherSource {
                owner: self.source().unwrap_or_default().into(),
                answering: source.name().into(),
            });
        }
        self.rename(source, now);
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
            self.changes.push(Renaming {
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
    fn only_a_converted_ledger_follows_its_schedd_to_the_name_without_a_host() {
        let bound_to = |source| {
            let mut binding = Binding::default();
            binding.rename(source, 0);
            binding
        };
        let moving = Source::Told("ha@".into());
        assert!(
            bound_to(Source::Told("ha@host1".into()))
                .admit(moving.clone(), 0)
                .is_err()
        );

        let mut converted = bound_to(Source::MaybeWithHost("ha@host1".into()));
        converted.admit(moving, 0).unwrap();
        assert_eq!(converted.told_source(), Some("ha@"));
        assert!(converted.has_source("ha@host1") && !converted.has_source("ha@host2"));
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
