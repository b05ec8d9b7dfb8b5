//! A job's project, from its accounting group.

use crate::ad::{Attr, Attributes};

/// HTCondor accounts by `AccountingGroup`, which is `GROUP.USER`. A site can protect that, while the
/// owner still writes `AcctGroup` and `AcctGroupUser`, so those only help to split it.
pub fn by_group(ad: &impl Attributes) -> Option<String> {
    let group = ad.text(Attr::GROUP);
    let Some(full) = ad.text(Attr::ACCOUNTING_GROUP) else {
        return group;
    };
    let ends_with_the_owner = ad
        .text(Attr::OWNER)
        .is_some_and(|owner| full.ends_with(&format!(".{owner}")));
    if group.as_ref() == Some(&full) && !ends_with_the_owner {
        return group;
    }
    // The last part may be a subgroup, so it goes only if it is known to be the user.
    for user in [Attr::OWNER, Attr::GROUP_USER]
        .into_iter()
        .filter_map(|attr| ad.text(attr))
    {
        if full == user {
            return None;
        }
        if let Some(group) = full.strip_suffix(&format!(".{user}")) {
            return Some(group.to_owned());
        }
    }
    match full.rsplit_once('.') {
        Some((head, _)) if group.as_deref() == Some(head) => group,
        _ => Some(full),
    }
}
