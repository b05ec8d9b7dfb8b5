//! Every setting: its name in each of the three forms, and the type of its value.

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use Form::{Adapter, Key, Knob};
use anyhow::{Context, Result, anyhow, bail};
use log::LevelFilter;
use regex_lite::Regex;

use super::{
    Details, HostNames, Secret, Settings, Token, attributes, base_url, broker, clusters::Clusters,
    value::Value,
};
use crate::model::{Field, JobName, MAX_SUBMIT_ID, Masks, Names, Origin, OwnHosts, hostlist};

pub const URL_KNOB: &str = "CCSYNC_URL";
pub const CLUSTER_KNOB: &str = "CCSYNC_CLUSTER_NAME";
pub const TOKEN_FILE_KNOB: &str = "CCSYNC_APIKEY_FILE";
pub const INLINE_TOKEN_KNOB: &str = "CCSYNC_APIKEY";
pub const CA_FILE_KNOB: &str = "CCSYNC_CA_FILE";
pub const GPU_MAP_KNOB: &str = "CCSYNC_GPU_MAP";
pub const SUBMIT_ID_KNOB: &str = "CCSYNC_SUBMIT_ID";

const TIMEOUT: RangeInclusive<u32> = 1..=3600;
pub const MOST_PARALLEL_REQUESTS: u32 = 32;
const WEEK: u32 = 604_800;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A key in `slurm-sync.toml`.
    Key,
    /// A knob in HTCondor's configuration.
    Knob,
    /// A key in the `config.json` of cc-slurm-adapter.
    Adapter,
}
/// How a value gets into the settings.
enum Store {
    Value(fn(&mut Settings, &Value) -> Result<()>),
    Path(fn(&mut Settings, PathBuf)),
}

pub struct Setting {
    names: &'static [(Form, &'static str)],
    store: Store,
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
        settings
            .fingerprint
            .insert(self.name(form).unwrap_or_default().into(), checksum);
        match self.store {
            Store::Value(store) => store(settings, value)?,
            Store::Path(store) => store(settings, value.path(directory)?),
        }
        Ok(())
    }
}

pub fn names(form: Form) -> impl Iterator<Item = &'static str> {
    SCHEMA.iter().filter_map(move |setting| setting.name(form))
}

pub fn find(form: Form, name: &str) -> Option<&'static Setting> {
    SCHEMA.iter().find(|setting| {
        setting
            .name(form)
            .is_some_and(|known| known.eq_ignore_ascii_case(name))
    })
}

pub(super) static SCHEMA: &[Setting] = &[
    Setting {
        names: &[(Key, "url"), (Knob, URL_KNOB), (Adapter, "ccRestUrl")],
        store: Store::Value(|settings, value| {
            settings.url = Some(base_url(&value.text()?)?);
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "token_file"), (Knob, TOKEN_FILE_KNOB)],
        store: Store::Path(|settings, path| settings.token_file = Some(path)),
    },
    Setting {
        names: &[(Key, "watch_token_file"), (Knob, "CCSYNC_WATCH_TOKEN_FILE")],
        store: Store::Path(|settings, path| settings.watch_token_file = Some(path)),
    },
    Setting {
        names: &[
            (Key, "collector_token_file"),
            (Knob, "CCSYNC_COLLECTOR_TOKEN_FILE"),
        ],
        store: Store::Path(|settings, path| settings.collector_token_file = Some(path)),
    },
    Setting {
        names: &[(Knob, INLINE_TOKEN_KNOB), (Adapter, "ccRestJwt")],
        store: Store::Value(|settings, value| {
            if settings.token_file.is_none() {
                settings.inline_token = Some(Token::inline(&value.text()?)?);
            }
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "cluster"), (Knob, CLUSTER_KNOB)],
        store: Store::Value(|settings, value| {
            settings.cluster = Some(value.text()?);
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "read_only"), (Knob, "CCSYNC_READ_ONLY")],
        store: Store::Value(|settings, value| {
            settings.is_read_only = value.truth()?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "ca_file"), (Knob, CA_FILE_KNOB)],
        store: Store::Path(|settings, path| settings.tls.ca = Some(path)),
    },
    Setting {
        names: &[
            (Key, "client_certificate"),
            (Knob, "CCSYNC_CLIENT_CERTIFICATE"),
        ],
        store: Store::Path(|settings, path| settings.tls.client_certificate = Some(path)),
    },
    Setting {
        names: &[(Key, "client_key"), (Knob, "CCSYNC_CLIENT_KEY")],
        store: Store::Path(|settings, path| settings.tls.client_key = Some(path)),
    },
    Setting {
        names: &[(Key, "timeout"), (Knob, "CCSYNC_TIMEOUT")],
        store: Store::Value(|settings, value| {
            settings.timeout = value.seconds(TIMEOUT)?;
            Ok(())
        }),
    },
    Setting {
        names: &[
            (Key, "parallel_requests"),
            (Knob, "CCSYNC_PARALLEL_REQUESTS"),
        ],
        store: Store::Value(|settings, value| {
            settings.parallel_requests = value.whole(1..=MOST_PARALLEL_REQUESTS)? as usize;
            Ok(())
        }),
    },
    Setting {
        names: &[
            (Key, "nats_url"),
            (Knob, "CCSYNC_NATS_URL"),
            (Adapter, "natsServer"),
        ],
        store: Store::Value(|settings, value| {
            settings.nats.urls = value
                .names()?
                .iter()
                .map(|url| broker::url(url))
                .collect::<Result<_>>()?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Adapter, "natsPort")],
        store: Store::Value(|settings, value| {
            settings.nats.port = value.whole(1..=65_535)? as u16;
            Ok(())
        }),
    },
    Setting {
        names: &[
            (Key, "nats_subject"),
            (Knob, "CCSYNC_NATS_SUBJECT"),
            (Adapter, "natsSubject"),
        ],
        store: Store::Value(|settings, value| {
            settings.nats.subject = broker::subject(&value.text()?)?;
            Ok(())
        }),
    },
    Setting {
        names: &[
            (Key, "nats_server_subject"),
            (Knob, "CCSYNC_NATS_SERVER_SUBJECT"),
        ],
        store: Store::Value(|settings, value| {
            settings.nats.chosen_server_subject = Some(broker::subject(&value.text()?)?);
            Ok(())
        }),
    },
    Setting {
        names: &[
            (Key, "nats_user"),
            (Knob, "CCSYNC_NATS_USER"),
            (Adapter, "natsUser"),
        ],
        store: Store::Value(|settings, value| {
            settings.nats.user = Some(value.text()?);
            Ok(())
        }),
    },
    Setting {
        names: &[
            (Key, "nats_password_file"),
            (Knob, "CCSYNC_NATS_PASSWORD_FILE"),
        ],
        store: Store::Path(|settings, path| settings.nats.password = Some(Secret::File(path))),
    },
    Setting {
        names: &[(Adapter, "natsPassword")],
        store: Store::Value(|settings, value| {
            let Value::Text(password) = value else {
                bail!("it must be a string")
            };
            settings.nats.password = Some(Secret::Inline(password.clone()));
            Ok(())
        }),
    },
    Setting {
        names: &[
            (Key, "nats_credentials_file"),
            (Knob, "CCSYNC_NATS_CREDENTIALS_FILE"),
            (Adapter, "natsCredsFile"),
        ],
        store: Store::Path(|settings, path| settings.nats.credentials = Some(Secret::File(path))),
    },
    Setting {
        names: &[
            (Key, "nats_nkey_file"),
            (Knob, "CCSYNC_NATS_NKEY_FILE"),
            (Adapter, "natsNKeySeedFile"),
        ],
        store: Store::Path(|settings, path| settings.nats.nkey_seed = Some(Secret::File(path))),
    },
    Setting {
        names: &[(Key, "clusters")],
        store: Store::Value(|settings, value| {
            settings.slurm.clusters = Clusters::named(&value.names()?)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Knob, SUBMIT_ID_KNOB)],
        store: Store::Value(|settings, value| {
            settings.origin = Origin::Condor {
                submit_id: submit_id(value)?,
            };
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "gpu_map"), (Knob, GPU_MAP_KNOB)],
        store: Store::Path(|settings, path| settings.gpu_map = Some(path)),
    },
    Setting {
        names: &[(Adapter, "gpuPciAddrs")],
        store: Store::Value(|settings, value| {
            settings.gpu_patterns = gpu_patterns(value)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "topology")],
        store: Store::Path(|settings, path| settings.topology = Some(path)),
    },
    Setting {
        names: &[(Key, "gpu_gres")],
        store: Store::Value(|settings, value| {
            attributes::gpu_gres(value, &mut settings.slurm.gpu_gres)
        }),
    },
    Setting {
        names: &[(Key, "node_hostname")],
        store: Store::Value(|settings, value| {
            settings.host_names = if value.truth()? {
                HostNames::OfTheOs
            } else {
                HostNames::Whole
            };
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "state_dir"), (Knob, "CCSYNC_STATE_DIR")],
        store: Store::Path(|settings, path| settings.state_dir = path),
    },
    Setting {
        names: &[(Key, "interval")],
        store: Store::Value(|settings, value| {
            settings.slurm.chosen_poll_interval = Some(value.poll_interval()?);
            Ok(())
        }),
    },
    Setting {
        names: &[(Adapter, "slurmPollInterval")],
        store: Store::Value(|settings, value| {
            // The adapter has accounting to fall back on. We have to look before MinJobAge is over.
            settings.slurm.chosen_poll_interval = Some(value.seconds_up_to(60)?);
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "details")],
        store: Store::Value(|settings, value| {
            settings.slurm.details =
                value.one_of(&[("auto", Details::Auto), ("text", Details::Text)])?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "slurm_bin_dir")],
        store: Store::Path(|settings, path| settings.tools.directory = Some(path)),
    },
    Setting {
        names: &[(Key, "slurm_conf")],
        store: Store::Path(|settings, path| settings.tools.set_variable("SLURM_CONF", path)),
    },
    Setting {
        names: &[(Key, "command_timeout")],
        store: Store::Value(|settings, value| {
            settings.tools.timeout = value.seconds(TIMEOUT)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "step_usage")],
        store: Store::Value(|settings, value| {
            settings.slurm.asks_for_steps = value.truth()?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "job_script"), (Knob, "CCSYNC_JOB_SCRIPT")],
        store: Store::Value(|settings, value| {
            settings.sends_scripts = value.truth()?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "mask_patterns"), (Knob, "CCSYNC_MASK_PATTERNS")],
        store: Store::Value(|settings, value| {
            settings.masks = Masks::with_patterns(&value.lines()?)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "job_script_limit")],
        store: Store::Value(|settings, value| {
            settings.slurm.script_limit = value.whole(0..=4 << 20)? as usize;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "job_name"), (Knob, "CCSYNC_JOB_NAME")],
        store: Store::Value(|settings, value| {
            settings.job_name = JobName::parse(&value.text()?)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Knob, "CCSYNC_PROJECT_ATTR")],
        store: Store::Value(|settings, value| {
            settings.htcondor.project_attribute = Some(attributes::name(&value.text()?)?);
            Ok(())
        }),
    },
    Setting {
        names: &[(Knob, "CCSYNC_GPU_RESOURCES")],
        store: Store::Value(|settings, value| {
            attributes::gpu_resources(value, &mut settings.htcondor.gpu_resources)
        }),
    },
    Setting {
        names: &[(Knob, "CCSYNC_OWN_HOSTS")],
        store: Store::Value(|settings, value| {
            settings.ignore.own_hosts = own_hosts(value)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Knob, "CCSYNC_PARTITION")],
        store: Store::Value(|settings, value| {
            settings.htcondor.partition = value.text()?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Knob, "CCSYNC_KEEP_DOMAIN")],
        store: Store::Value(|settings, value| {
            settings.host_names = if value.truth()? {
                HostNames::Whole
            } else {
                HostNames::Short
            };
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "default_project"), (Knob, "CCSYNC_DEFAULT_PROJECT")],
        store: Store::Value(|settings, value| {
            settings.default_project = value.text()?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "ignore_hosts"), (Knob, "CCSYNC_IGNORE_HOSTS")],
        store: Store::Value(|settings, value| {
            settings
                .ignore
                .set_hosts(Names::parse_hosts(&value.text()?)?);
            Ok(())
        }),
    },
    Setting {
        names: &[(Adapter, "ignoreHosts")],
        store: Store::Value(|settings, value| {
            let Value::Text(text) = value else {
                bail!("it must be a string")
            };
            settings.ignore.set_hosts(Names::of_pattern(text.trim())?);
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "ignore_partitions")],
        store: Store::Value(|settings, value| {
            settings.ignore.partitions = Names::parse(&value.text()?)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "ignore_projects"), (Knob, "CCSYNC_IGNORE_PROJECTS")],
        store: Store::Value(|settings, value| {
            settings.ignore.projects = Names::parse(&value.text()?)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "ignore_users"), (Knob, "CCSYNC_IGNORE_USERS")],
        store: Store::Value(|settings, value| {
            settings.ignore.users = Names::parse(&value.text()?)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "metadata_fields")],
        store: Store::Value(|settings, value| {
            settings.slurm.metadata_fields = site_fields(value)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "tag_fields")],
        store: Store::Value(|settings, value| {
            settings.slurm.tag_fields = site_fields(value)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Knob, "CCSYNC_METADATA_ATTRS")],
        store: Store::Value(|settings, value| {
            attributes::for_records(value, &mut settings.htcondor.metadata_attributes)
        }),
    },
    Setting {
        names: &[(Knob, "CCSYNC_TAG_ATTRS")],
        store: Store::Value(|settings, value| {
            attributes::for_records(value, &mut settings.htcondor.tag_attributes)
        }),
    },
    Setting {
        names: &[(Key, "tag_runs"), (Knob, "CCSYNC_TAG_RUNS")],
        store: Store::Value(|settings, value| {
            settings.tag_runs = value.truth()?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "commit_wait"), (Knob, "CCSYNC_COMMIT_WAIT")],
        store: Store::Value(|settings, value| {
            settings.commit_wait = value.seconds(0..=WEEK)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "keep_days"), (Knob, "CCSYNC_KEEP_DAYS")],
        store: Store::Value(|settings, value| {
            settings.keep_days = value.whole(0..=36_500)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "short_run"), (Knob, "CCSYNC_SHORT_RUN")],
        store: Store::Value(|settings, value| {
            settings.shortest_waste = value.whole(0..=WEEK)?.into();
            Ok(())
        }),
    },
    Setting {
        names: &[
            (Key, "reconcile_interval"),
            (Knob, "CCSYNC_RECONCILE_INTERVAL"),
        ],
        store: Store::Value(|settings, value| {
            settings.reconcile_interval = value.seconds(0..=WEEK)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Adapter, "ccPollInterval")],
        store: Store::Value(|settings, value| {
            settings.reconcile_interval = value.seconds_up_to(WEEK.into())?;
            Ok(())
        }),
    },
    Setting {
        names: &[
            (Key, "node_state_interval"),
            (Knob, "CCSYNC_NODE_STATE_INTERVAL"),
        ],
        store: Store::Value(|settings, value| {
            settings.chosen_node_state_interval = Some(value.seconds(0..=WEEK)?);
            Ok(())
        }),
    },
    Setting {
        names: &[(Key, "metrics_file"), (Knob, "CCSYNC_METRICS_FILE")],
        store: Store::Path(|settings, path| settings.metrics_file = Some(path)),
    },
    Setting {
        names: &[(Key, "log_level"), (Knob, "CCSYNC_LOG_LEVEL")],
        store: Store::Value(|settings, value| {
            settings.log_level = value.one_of(&LOG_LEVELS)?;
            Ok(())
        }),
    },
    Setting {
        names: &[(Knob, "CCSYNC_LOG")],
        store: Store::Path(|settings, path| settings.htcondor.log = Some(path)),
    },
    Setting {
        names: &[(Knob, "CCSYNC_PROGRAM")],
        store: Store::Path(|settings, path| settings.htcondor.program = Some(path)),
    },
    Setting {
        names: &[(Adapter, "ccRestSubmitJobs")],
        store: Store::Value(|settings, value| {
            settings.nats.is_the_only_way = !value.truth()?;
            Ok(())
        }),
    },
];

const LOG_LEVELS: [(&str, LevelFilter); 4] = [
    ("error", LevelFilter::Error),
    ("warning", LevelFilter::Warn),
    ("info", LevelFilter::Info),
    ("debug", LevelFilter::Debug),
];

fn submit_id(value: &Value) -> Result<u8> {
    match value.whole(0..=MAX_SUBMIT_ID.into()) {
        Ok(id) => Ok(id as u8),
        Err(cause) => Err(anyhow!(
            "{cause}; runs wait in the spool until it is mended"
        )),
    }
}

fn pattern(text: &str) -> Result<Regex> {
    Regex::new(text).with_context(|| format!("{text:?} is no regular expression"))
}

fn gpu_patterns(value: &Value) -> Result<Vec<(Regex, Vec<String>)>> {
    let Value::Table(by_hosts) = value else {
        bail!("it must be an object")
    };
    let mut patterns = Vec::new();
    for (hosts, ids) in by_hosts {
        let Value::List(ids) = ids else {
            bail!("{hosts:?} must have a list of strings")
        };
        patterns.push((pattern(hosts)?, Value::texts(ids)?));
    }
    Ok(patterns)
}

fn site_fields(value: &Value) -> Result<Vec<Field>> {
    let choices = Field::FOR_SITES.map(|field| (field.into_str(), field));
    value
        .names()?
        .into_iter()
        .map(|name| Value::Text(name).one_of(&choices))
        .collect()
}

/// A domain may be written `example.org`, `.example.org` or `*.example.org`.
fn own_hosts(value: &Value) -> Result<OwnHosts> {
    let names = hostlist::expand(&value.text()?.to_lowercase())?;
    let plain = |name: &String| name.trim_start_matches('*').trim_matches('.').to_owned();
    Ok(OwnHosts(names.iter().map(plain).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_every_setting() {
        let manual = [
            include_str!("../../docs/settings.md"),
            include_str!("../../docs/migration.md"),
        ]
        .concat();
        for name in [Key, Knob, Adapter].into_iter().flat_map(names) {
            assert!(
                manual.contains(&format!("`{name}`")) || manual.contains(&format!("`{name}:")),
                "{name}"
            );
        }
    }
}
