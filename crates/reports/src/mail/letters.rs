//! The text of the mails.

use base::{
    model::Origin,
    sys::{
        text::{counted, cut, printable},
        time,
    },
};

use super::Letter;
use crate::running::Finding;

const JOBS_DESCRIBED: usize = 20;
const LONGEST_NAME: usize = 60;

fn how_to_end(job: &Finding) -> String {
    let id = job.run.written_id();
    match job.origin {
        Origin::Slurm => format!("scancel {id}"),
        Origin::Condor { .. } => format!("condor_rm {id}   (on {})", job.source),
    }
}

/// The start pages put the id in front of each name in ClusterCockpit.
fn name_without_id<'a>(name: &'a str, id: &str) -> &'a str {
    name.strip_prefix(&format!("{id} ")).unwrap_or(name)
}

fn paragraph(job: &Finding) -> String {
    let id = job.run.written_id();
    let name = match cut(name_without_id(job.name(), &id), LONGEST_NAME) {
        "" => String::new(),
        name => format!(" ({name})"),
    };
    let lines = [
        format!("Job {id}{name}"),
        format!("  Idle:       {}", job.what_idles()),
        format!("  Since:      {} or earlier", time::local(job.since)),
        format!("  Its plots:  {}", job.link),
        format!("  To end it:  {}", how_to_end(job)),
    ];
    lines.map(|line| printable(&line).into_owned()).join("\n")
}

/// For all idle jobs of one user. `window` is in seconds.
pub fn about_idle_jobs(jobs: &[&Finding], cluster: &str, window: i64, site_text: &str) -> Letter {
    let has_idle_gpus = jobs.iter().any(|job| !job.idle_cards.is_empty());
    let what = if has_idle_gpus { "GPUs" } else { "cores" };
    let subject = match jobs {
        [job] => format!(
            "Your job {} on {cluster} leaves {what} idle",
            job.run.written_id()
        ),
        _ => format!("{} of your jobs on {cluster} leave {what} idle", jobs.len()),
    };
    let mut paragraphs = vec![
        format!("Hello {},", printable(&jobs[0].run.user)),
        format!(
            "These {what} on {cluster} are allocated to you, and have done no work for at least {}.\nNobody else can use them meanwhile.",
            time::length(window)
        ),
    ];
    paragraphs.extend(jobs.iter().take(JOBS_DESCRIBED).map(|job| paragraph(job)));
    if jobs.len() > JOBS_DESCRIBED {
        paragraphs.push(format!(
            "The same holds for {}.",
            counted(jobs.len() - JOBS_DESCRIBED, "more job")
        ));
    }
    paragraphs.push("If a job is stuck or has done its work, please end it. If it needs fewer GPUs or cores, ask for fewer next time.\nThis mail does not end any job. You get at most one reminder a day.".into());
    paragraphs.push(site_text.trim().into());
    Letter {
        subject: printable(&subject).into(),
        body: paragraphs.join("\n\n").trim_end().to_owned() + "\n",
        attachments: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_does_not_repeat_the_id() {
        let names = ["4 train", "train", "40 runs"].map(|name| name_without_id(name, "4"));
        assert_eq!(names, ["train", "train", "40 runs"]);
    }
}
