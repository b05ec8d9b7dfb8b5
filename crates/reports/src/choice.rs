//! The users, projects and partitions that a report is limited to.

/// An empty list takes all.
#[derive(Clone, Default)]
pub struct Choice {
    pub users: Vec<String>,
    /// Each with its subgroups.
    pub projects: Vec<String>,
    pub partitions: Vec<String>,
}

/// `physics` also has `physics.theory`.
pub fn is_in_project(name: &str, project: &str) -> bool {
    name.strip_prefix(project)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn is_empty_or_has(choices: &[String], fits: impl Fn(&str) -> bool) -> bool {
    choices.is_empty() || choices.iter().any(|choice| fits(choice.trim()))
}

impl Choice {
    pub fn takes_everything(&self) -> bool {
        self.users.is_empty() && self.projects.is_empty() && self.partitions.is_empty()
    }

    pub fn takes(&self, user: &str, project: &str, partition: &str) -> bool {
        is_empty_or_has(&self.users, |chosen| chosen == user)
            && is_empty_or_has(&self.projects, |chosen| is_in_project(project, chosen))
            && is_empty_or_has(&self.partitions, |chosen| chosen == partition)
    }
}
