//! The per-node lines of `scontrol -d show job`: `Nodes=n[1-2] CPU_IDs=0-3 Mem=400 GRES=gpu(IDX:0)`.

use anyhow::{Context, Result, ensure};
use base::model::{
    Cores, IndexSet,
    hostlist::{self, MAX_HOSTS},
};

use super::gres;
use crate::{Allocation, job};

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
        let ids = is_whole.then(|| IndexSet::parse(line.cpu_ids));
        let each = Allocation {
            cores: ids.transpose().context("in CPU_IDs")?.map(Cores::Threads),
            gpus: gres::parse(line.gres).context("in GRES")?,
            gres: line.gres.into(),
            ..Allocation::default()
        };
        let hosts = hostlist::expand(line.nodes)?;
        items += hosts.len() as u64 * each.size();
        let count = (all.len() + hosts.len()) as u64;
        ensure!(count <= MAX_HOSTS, "it has more than {MAX_HOSTS} hosts");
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

    fn read(nodes: &str, cpu_ids: &str, gres: &str) -> Result<Vec<Allocation>> {
        allocations(&[Line {
            nodes,
            cpu_ids,
            gres,
        }])
    }

    #[test]
    fn a_line_is_for_each_of_its_hosts() {
        let all = read("gpu[01-02,04,06]", "0-55", "gpu(IDX:0-7)").unwrap();
        let hosts = Vec::from_iter(all.iter().map(|node| &node.host));
        assert_eq!(hosts, ["gpu01", "gpu02", "gpu04", "gpu06"]);
        for node in all {
            assert_eq!(node.gpus.count(), 8);
            assert_eq!(node.cores, Some(Cores::Threads((0..56).collect())));
        }
    }

    #[test]
    fn a_list_that_was_cut_is_never_taken_as_whole() {
        let whole = Vec::from_iter((0..60).map(|n| format!("{}-{}", 4 * n, 4 * n + 1))).join(",");
        let node = |cpu_ids| read("n1", cpu_ids, "gpu:1(IDX:2)").unwrap().remove(0);
        for cut in CUT_LENGTHS.map(|length| node(&whole[..length])) {
            assert_eq!((cut.cores, cut.gpus.count()), (None, 1));
        }
        assert!(matches!(node(&whole).cores, Some(Cores::Threads(ids)) if ids.count() == 120));
    }

    #[test]
    fn refuses_a_line_that_would_fill_the_memory() {
        let error = read("n[1-60000]", "0", "gpu(IDX:0-60000)").unwrap_err();
        assert!(error.to_string().contains("more than 1048576"));
    }
}
