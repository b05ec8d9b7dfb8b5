//! One request and its answer, by whatever way they travel.

use std::{io::Read, mem, time::Duration};

use base::config::NatsSettings;
use http::Method;
use serde::Serialize;

use crate::Failure;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// It follows `/api/`, unless it begins with a slash.
    pub path: String,
    /// JSON, or nothing.
    pub body: String,
}

impl Request {
    pub fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            body: String::new(),
        }
    }

    pub fn new(method: Method, path: impl Into<String>, body: &impl Serialize) -> Self {
        // None of our types has a key or a number that JSON lacks.
        let body = serde_json::to_string(body).unwrap_or_default();
        let path = path.into();
        Self { method, path, body }
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

pub fn lets_others_follow(reply: &Result<Reply, Failure>) -> bool {
    matches!(reply, Ok(reply) if ![401, 429, 503].contains(&reply.status))
}

pub type BodyReader<'a> = dyn FnMut(&mut dyn Read) + 'a;

pub trait Transport {
    fn call(&mut self, request: &Request) -> Result<Reply, Failure>;

    /// The body of an answer with status 200 goes to `read`, and is not in the reply.
    fn stream(&mut self, request: &Request, read: &mut BodyReader) -> Result<Reply, Failure> {
        let mut reply = self.call(request)?;
        if reply.status == 200 {
            read(&mut mem::take(&mut reply.body).as_bytes());
        }
        Ok(reply)
    }

    /// The server may handle them in any order. After an outage the rest is not sent, and has no reply.
    fn call_all(&mut self, requests: &[Request]) -> Vec<Result<Reply, Failure>> {
        let mut replies = Vec::new();
        for request in requests {
            if replies.last().is_none_or(lets_others_follow) {
                replies.push(self.call(request));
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
