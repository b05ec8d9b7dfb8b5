//! One request and its answer, by whatever way they travel.

use std::time::Duration;

use super::Failure;
use crate::config::NatsSettings;

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub method: Method,
    /// It follows `/api/`.
    pub path: &'a str,
    /// JSON, or nothing.
    pub body: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Get,
    Post,
    Patch,
    Delete,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Post => "POST",
            Self::Patch => "PATCH",
            Self::Delete => "DELETE",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

/// Fewer requests than this are not worth a further connection.
pub const REQUESTS_FOR_A_CONNECTION: usize = 4;

pub fn lets_others_follow(reply: &Result<Reply, Failure>) -> bool {
    reply
        .as_ref()
        .is_ok_and(|reply| !matches!(reply.status, 401 | 429 | 503))
}

pub trait Transport {
    fn call(&mut self, request: Request) -> Result<Reply, Failure>;

    /// The server may handle them in any order. After an outage the rest is not sent, and has no reply.
    fn call_all(&mut self, requests: &[Request]) -> Vec<Result<Reply, Failure>> {
        let mut replies = Vec::new();
        for request in requests {
            if replies.last().is_none_or(lets_others_follow) {
                replies.push(self.call(*request));
            }
        }
        replies
    }

    /// How many requests keep `call_all` busy.
    fn wave_length(&self) -> usize {
        1
    }

    fn broker(&mut self) -> Option<&mut dyn Broker> {
        None
    }
}

/// A NATS broker.
pub trait Broker {
    fn settings(&self) -> &NatsSettings;

    /// In bytes. It connects if it has to.
    fn longest_message(&mut self) -> Result<usize, Failure>;

    /// Returns when the broker has them all, which says nothing about its subscribers.
    fn publish(&mut self, subject: &str, messages: Vec<String>) -> Result<(), Failure>;

    /// False if nobody has subscribed, for certain.
    fn may_have_listeners(&mut self, subject: &str) -> Result<bool, Failure>;

    /// Gives the subscribers time.
    fn pause(&mut self, time: Duration);
}
