//! One request and its answer, by whatever way they travel.

use super::Failure;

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

pub trait Transport {
    fn call(&mut self, request: Request) -> Result<Reply, Failure>;
}
