//! The per-node lines of `scontrol -d show job`: `Nodes=n[1-2] CPU_IDs=0-3 Mem=400 GRES=gpu(IDX:0)`.

use anyhow::{Context, Result, ensure};

use super::gres;
use crate::{
    model::{Cores, IndexSet, hostlist},
    slurm::job::{self, Allocation},
};

/// Before 25.05, scontrol cuts the list at one of these lengths, even inside a number.
const CUT_LENGTHS: [usize; 2] = [126, 127];

#[derive(Clone, Copy, Default)]
pub struct Line<'a> {
    pub nodes: &'a str,
    pub cpu_ids: &'a str,
    pub gres: &'a str,
}

/// The CPUs and GPUs of a line are those of each of its hosts.
pub fn allocations(lines: &[Line]) -> Result<Vec<Allocation>> {
    let mut all = Vec::new();
    let mut items = 0;
    for line in lines {
        let is_whole = !line.cpu_ids.is_empty() && !CUT_LENGTHS.contains(&line.cpu_ids.len());
        let mut cores = None;
        if is_whole {
            cores = Some(Cores::Threads(
                IndexSet::parse(line.cpu_ids).context("in CPU_IDs")?,
            ));
        }
        let each = Allocation {
            cores,
            gpus: gres::parse(line.gres).context("in GRES")?,
            gres: line.gres.into(),
            ..Allocation::default()
        };
        let hosts = hostlist::expand(line.nodes)?;
        items += hosts.len() as u64 * each.size();
        ensure!(
            (all.len() + hosts.len()) as u64 <= hostlist::MAX_HOSTS,
            "it has more than {} hosts",
            hostlist::MAX_HOSTS
        );
        job::check_size(items)?;
        all.extend(hosts.into_iter().map(|host| Allocation {
            host,
            ..each.clone()
        }));
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_for_each_of_its_hosts() {
        let all = allocations(&[Line {
            nodes: "gpu[01-02,04,06]",
            cpu_ids: "0-55",
            gres: "gpu(IDX:0-7)",
        }])
        .unwrap();
        assert_eq!(
            Vec::from_iter(all.iter().map(|node| &node.host)),
            ["gpu01", "gpu02", "gpu04", "gpu06"]
        );
        assert!(
            all.iter().all(|node| node.gpus.count() == 8
                && node.cores == Some(Cores::Threads((0..56).collect())))
        );
    }

    #[test]
    fn a_list_that_was_cut_is_never_taken_as_whole() {
        let whole = Vec::from_iter((0..60).map(|n| format!("{}-{}", 4 * n, 4 * n + 1))).join(",");
        let read = |cpu_ids| {
            allocations(&[Line {
                nodes: "n1",
                cpu_ids,
                gres: "gpu:1(IDX:2)",
            }])
            .unwrap()
            .remove(0)
        };
        for length in CUT_LENGTHS {
            assert_eq!(
                (
                    read(&whole[..length]).cores,
                    read(&whole[..length]).gpus.count()
                ),
                (None, 1)
            );
        }
        assert!(matches!(read(&whole).cores, Some(Cores::Threads(ids)) if ids.count() == 120));
    }

    #[test]
    fn refuses_a_line_that_would_fill_the_memory() {
        let error = allocations(&[Line {
            nodes: "n[1-60000]",
            cpu_ids: "0",
            gres: "gpu(IDX:0-60000)",
        }])
        .unwrap_err();
        assert!(error.to_string().contains("more than 1048576"));
    }
}
