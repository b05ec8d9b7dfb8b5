//! The mails to users: their `letters`, the `addresses`, and the `post` that takes them to the mail server.

mod addresses;
pub mod letters;
mod post;

use serde::Serialize;

pub use self::{
    addresses::{Addresses, Recipient},
    post::Post,
};

/// Users' text in it is printable.
#[derive(Clone, Serialize)]
pub struct Letter {
    pub subject: String,
    pub body: String,
    #[serde(skip)]
    pub attachments: Vec<Attachment>,
}

#[derive(Clone)]
pub struct Attachment {
    pub name: String,
    pub media_type: &'static str,
    pub content: String,
}
