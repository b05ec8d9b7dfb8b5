//! One request and its answer, by whatever way they travel.

use super::Failure;

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

pub trait Transport {
    /// A POST if there is a body, else a GET. `path` follows `/api/`.
    fn call(&mut self, path: &str, body: Option<&[u8]>) -> Result<Reply, Failure>;
}
