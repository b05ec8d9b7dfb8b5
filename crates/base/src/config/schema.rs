//! Every setting: its name in each of the three forms, and the type of its value.

use std::{ops::RangeInclusive, sync::LazyLock};

use anyhow::{Context, Result, anyhow, bail};
use log::LevelFilter;
use regex_lite::Regex;

pub use super::setting::Form;
use super::{
    Details, HostNames, Secret, Settings, Token, attributes, base_url, broker,
    clusters::Clusters,
    notices,
    setting::{Setting, adapter, key, knob},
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

pub(super) static SCHEMA: LazyLock<Vec<Setting>> = LazyLock::new(|| {
    let groups = [
        of_the_server(),
        of_the_broker(),
        of_the_scheduler(),
        of_the_records(),
        of_the_service(),
        of_the_notices(),
    ];
    groups.into_iter().flatten().collect()
});

#[rustfmt::skip]
fn of_the_server() -> Vec<Setting> {
    vec![
        key("url").knob(URL_KNOB).adapter("ccRestUrl").parsed_by(base_url, |all| &mut all.url),
        key("token_file").knob(TOKEN_FILE_KNOB).path(|all| &mut all.token_file),
        key("watch_token_file").knob("CCSYNC_WATCH_TOKEN_FILE").path(|all| &mut all.watch_token_file),
        key("collector_token_file").knob("CCSYNC_COLLECTOR_TOKEN_FILE").path(|all| &mut all.collector_token_file),
        knob(INLINE_TOKEN_KNOB).adapter("ccRestJwt").stored_by(store_inline_token),
        key("cluster").knob(CLUSTER_KNOB).text(|all| &mut all.cluster),
        key("read_only").knob("CCSYNC_READ_ONLY").truth(|all| &mut all.is_read_only),
        key("ca_file").knob(CA_FILE_KNOB).path(|all| &mut all.tls.ca),
        key("client_certificate").knob("CCSYNC_CLIENT_CERTIFICATE").path(|all| &mut all.tls.client_certificate),
        key("client_key").knob("CCSYNC_CLIENT_KEY").path(|all| &mut all.tls.client_key),
        key("timeout").knob("CCSYNC_TIMEOUT").seconds(TIMEOUT, |all| &mut all.timeout),
        key("parallel_requests").knob("CCSYNC_PARALLEL_REQUESTS").size(1..=MOST_PARALLEL_REQUESTS, |all| &mut all.parallel_requests),
    ]
}

#[rustfmt::skip]
fn of_the_broker() -> Vec<Setting> {
    vec![
        key("nats_url").knob("CCSYNC_NATS_URL").adapter("natsServer").read_by(broker_urls, |all| &mut all.nats.urls),
        adapter("natsPort").read_by(port, |all| &mut all.nats.port),
        key("nats_subject").knob("CCSYNC_NATS_SUBJECT").adapter("natsSubject").parsed_by(broker::subject, |all| &mut all.nats.subject),
        key("nats_server_subject").knob("CCSYNC_NATS_SERVER_SUBJECT").parsed_by(broker::subject, |all| &mut all.nats.chosen_server_subject),
        key("nats_user").knob("CCSYNC_NATS_USER").adapter("natsUser").text(|all| &mut all.nats.user),
        key("nats_password_file").knob("CCSYNC_NATS_PASSWORD_FILE").secret_file(|all| &mut all.nats.password),
        adapter("natsPassword").read_by(inline_secret, |all| &mut all.nats.password),
        key("nats_credentials_file").knob("CCSYNC_NATS_CREDENTIALS_FILE").adapter("natsCredsFile").secret_file(|all| &mut all.nats.credentials),
        key("nats_nkey_file").knob("CCSYNC_NATS_NKEY_FILE").adapter("natsNKeySeedFile").secret_file(|all| &mut all.nats.nkey_seed),
        adapter("ccRestSubmitJobs").read_by(|value| Ok(!value.truth()?), |all| &mut all.nats.is_the_only_way),
    ]
}

#[rustfmt::skip]
fn of_the_scheduler() -> Vec<Setting> {
    vec![
        key("clusters").read_by(|value| Clusters::named(&value.names()?), |all| &mut all.slurm.clusters),
        knob(SUBMIT_ID_KNOB).read_by(origin_with_submit_id, |all| &mut all.origin),
        key("gpu_map").knob(GPU_MAP_KNOB).path(|all| &mut all.gpu_map),
        adapter("gpuPciAddrs").read_by(gpu_patterns, |all| &mut all.gpu_patterns),
        key("topology").path(|all| &mut all.topology),
        key("gpu_gres").stored_by(|all, value| attributes::gpu_gres(value, &mut all.slurm.gpu_gres)),
        key("node_hostname").read_by(slurm_host_names, |all| &mut all.host_names),
        key("state_dir").knob("CCSYNC_STATE_DIR").path(|all| &mut all.state_dir),
        key("interval").read_by(Value::poll_interval, |all| &mut all.slurm.chosen_poll_interval),
        // The adapter has accounting to fall back on. We have to look before MinJobAge is over.
        adapter("slurmPollInterval").read_by(|value| value.seconds_up_to(60), |all| &mut all.slurm.chosen_poll_interval),
        key("details").one_of(&[("auto", Details::Auto), ("text", Details::Text)], |all| &mut all.slurm.details),
        key("slurm_bin_dir").path(|all| &mut all.tools.directory),
        key("slurm_conf").path_stored_by(|all, path| all.tools.set_variable("SLURM_CONF", path)),
        key("command_timeout").seconds(TIMEOUT, |all| &mut all.tools.timeout),
        key("step_usage").truth(|all| &mut all.slurm.asks_for_steps),
    ]
}

#[rustfmt::skip]
fn of_the_records() -> Vec<Setting> {
    vec![
        key("job_script").knob("CCSYNC_JOB_SCRIPT").truth(|all| &mut all.sends_scripts),
        key("mask_patterns").knob("CCSYNC_MASK_PATTERNS").read_by(masks, |all| &mut all.masks),
        key("job_script_limit").size(0..=4 << 20, |all| &mut all.slurm.script_limit),
        key("job_name").knob("CCSYNC_JOB_NAME").parsed_by(JobName::parse, |all| &mut all.job_name),
        knob("CCSYNC_PROJECT_ATTR").parsed_by(attributes::name, |all| &mut all.htcondor.project_attribute),
        knob("CCSYNC_GPU_RESOURCES").stored_by(|all, value| attributes::gpu_resources(value, &mut all.htcondor.gpu_resources)),
        knob("CCSYNC_OWN_HOSTS").read_by(own_hosts, |all| &mut all.ignore.own_hosts),
        knob("CCSYNC_PARTITION").text(|all| &mut all.htcondor.partition),
        knob("CCSYNC_KEEP_DOMAIN").read_by(htcondor_host_names, |all| &mut all.host_names),
        key("default_project").knob("CCSYNC_DEFAULT_PROJECT").text(|all| &mut all.default_project),
        key("ignore_hosts").knob("CCSYNC_IGNORE_HOSTS").stored_by(store_ignored_hosts),
        adapter("ignoreHosts").stored_by(store_pattern_of_ignored_hosts),
        key("ignore_partitions").parsed_by(Names::parse, |all| &mut all.ignore.partitions),
        key("ignore_projects").knob("CCSYNC_IGNORE_PROJECTS").parsed_by(Names::parse, |all| &mut all.ignore.projects),
        key("ignore_users").knob("CCSYNC_IGNORE_USERS").parsed_by(Names::parse, |all| &mut all.ignore.users),
        key("metadata_fields").read_by(site_fields, |all| &mut all.slurm.metadata_fields),
        key("tag_fields").read_by(site_fields, |all| &mut all.slurm.tag_fields),
        knob("CCSYNC_METADATA_ATTRS").stored_by(|all, value| attributes::for_records(value, &mut all.htcondor.metadata_attributes)),
        knob("CCSYNC_TAG_ATTRS").stored_by(|all, value| attributes::for_records(value, &mut all.htcondor.tag_attributes)),
        key("tag_runs").knob("CCSYNC_TAG_RUNS").truth(|all| &mut all.tag_runs),
    ]
}

#[rustfmt::skip]
fn of_the_service() -> Vec<Setting> {
    vec![
        key("commit_wait").knob("CCSYNC_COMMIT_WAIT").seconds(0..=WEEK, |all| &mut all.chosen_commit_wait),
        key("keep_days").knob("CCSYNC_KEEP_DAYS").number(0..=36_500, |all| &mut all.keep_days),
        key("short_run").knob("CCSYNC_SHORT_RUN").number(0..=WEEK, |all| &mut all.shortest_waste),
        key("reconcile_interval").knob("CCSYNC_RECONCILE_INTERVAL").seconds(0..=WEEK, |all| &mut all.reconcile_interval),
        adapter("ccPollInterval").read_by(|value| value.seconds_up_to(WEEK.into()), |all| &mut all.reconcile_interval),
        key("node_state_interval").knob("CCSYNC_NODE_STATE_INTERVAL").seconds(0..=WEEK, |all| &mut all.chosen_node_state_interval),
        key("metrics_file").knob("CCSYNC_METRICS_FILE").path(|all| &mut all.metrics_file),
        key("log_level").knob("CCSYNC_LOG_LEVEL").one_of(&LOG_LEVELS, |all| &mut all.log_level),
        knob("CCSYNC_LOG").path(|all| &mut all.htcondor.log),
        knob("CCSYNC_PROGRAM").path(|all| &mut all.htcondor.program),
    ]
}

#[rustfmt::skip]
fn of_the_notices() -> Vec<Setting> {
    vec![
        key("idle_window").knob("CCSYNC_IDLE_WINDOW").number(30..=86_400, |all| &mut all.notices.idle_window),
        key("idle_command").knob("CCSYNC_IDLE_COMMAND").path(|all| &mut all.notices.idle_command),
        key("exempt_users").knob("CCSYNC_EXEMPT_USERS").parsed_by(Names::parse, |all| &mut all.notices.exempt.users),
        key("exempt_projects").knob("CCSYNC_EXEMPT_PROJECTS").parsed_by(Names::parse, |all| &mut all.notices.exempt.projects),
        key("exempt_partitions").knob("CCSYNC_EXEMPT_PARTITIONS").parsed_by(Names::parse, |all| &mut all.notices.exempt.partitions),
        key("exempt_qos").parsed_by(Names::parse, |all| &mut all.notices.exempt.qos),
        key("mail_from").knob("CCSYNC_MAIL_FROM").text(|all| &mut all.notices.from),
        key("mail_reply_to").knob("CCSYNC_MAIL_REPLY_TO").text(|all| &mut all.notices.reply_to),
        key("mail_domain").knob("CCSYNC_MAIL_DOMAIN").text(|all| &mut all.notices.domain),
        key("mail_address_file").knob("CCSYNC_MAIL_ADDRESS_FILE").path(|all| &mut all.notices.address_file),
        key("mail_text_file").knob("CCSYNC_MAIL_TEXT_FILE").path(|all| &mut all.notices.text_file),
        key("mail_trial_to").knob("CCSYNC_MAIL_TRIAL_TO").text(|all| &mut all.notices.trial_to),
        key("mail_relay").knob("CCSYNC_MAIL_RELAY").parsed_by(notices::relay, |all| &mut all.notices.relay),
        key("digest_gpu_hours").knob("CCSYNC_DIGEST_GPU_HOURS").number(0..=1_000_000, |all| &mut all.notices.digest_gpu_hours),
        key("digest_core_hours").knob("CCSYNC_DIGEST_CORE_HOURS").number(0..=1_000_000, |all| &mut all.notices.digest_core_hours),
    ]
}

const LOG_LEVELS: [(&str, LevelFilter); 4] = [
    ("error", LevelFilter::Error),
    ("warning", LevelFilter::Warn),
    ("info", LevelFilter::Info),
    ("debug", LevelFilter::Debug),
];

/// A token file wins over it.
fn store_inline_token(settings: &mut Settings, value: &Value) -> Result<()> {
    if settings.token_file.is_none() {
        settings.inline_token = Some(Token::inline(&value.text()?)?);
    }
    Ok(())
}

fn store_ignored_hosts(settings: &mut Settings, value: &Value) -> Result<()> {
    settings
        .ignore
        .set_hosts(Names::parse_hosts(&value.text()?)?);
    Ok(())
}

fn store_pattern_of_ignored_hosts(settings: &mut Settings, value: &Value) -> Result<()> {
    settings
        .ignore
        .set_hosts(Names::of_pattern(string(value)?.trim())?);
    Ok(())
}

fn string(value: &Value) -> Result<&str> {
    match value {
        Value::Text(text) => Ok(text),
        _ => bail!("it must be a string"),
    }
}

fn inline_secret(value: &Value) -> Result<Secret> {
    Ok(Secret::Inline(string(value)?.into()))
}

fn broker_urls(value: &Value) -> Result<Vec<String>> {
    value.names()?.iter().map(|url| broker::url(url)).collect()
}

fn port(value: &Value) -> Result<u16> {
    Ok(value.whole(1..=u16::MAX.into())? as u16)
}

fn masks(value: &Value) -> Result<Masks> {
    Ok(Masks::with_patterns(&value.lines()?)?)
}

fn slurm_host_names(are_of_the_os: &Value) -> Result<HostNames> {
    Ok(if are_of_the_os.truth()? {
        HostNames::OfTheOs
    } else {
        HostNames::Whole
    })
}

fn htcondor_host_names(keep_their_domain: &Value) -> Result<HostNames> {
    Ok(if keep_their_domain.truth()? {
        HostNames::Whole
    } else {
        HostNames::Short
    })
}

fn origin_with_submit_id(value: &Value) -> Result<Origin> {
    match value.whole(0..=MAX_SUBMIT_ID.into()) {
        Ok(id) => Ok(Origin::Condor {
            submit_id: id as u8,
        }),
        Err(cause) => Err(anyhow!("{cause}; runs wait in the spool until it is fixed")),
    }
}

fn pattern(text: &str) -> Result<Regex> {
    Regex::new(text).with_context(|| format!("{text:?} is not a regular expression"))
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
            include_str!("../../../../docs/settings.md"),
            include_str!("../../../../docs/migration.md"),
        ]
        .concat();
        for name in [Form::Key, Form::Knob, Form::Adapter]
            .into_iter()
            .flat_map(names)
        {
            assert!(
                manual.contains(&format!("`{name}`")) || manual.contains(&format!("`{name}:")),
                "{name}"
            );
        }
    }
}
