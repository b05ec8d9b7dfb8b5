//! The real way to the server: HTTP, and the broker if there is one.

use super::{
    Broker, Failure, Nats, Reply, Request, Transport, http::Http,
    transport::REQUESTS_FOR_A_CONNECTION,
};
use crate::config::Server;

pub struct Connection {
    http: Http,
    nats: Option<Nats>,
    parallel_requests: usize,
}

impl Connection {
    /// Nothing is connected before it is needed.
    pub fn new(server: &Server) -> Self {
        Self {
            http: Http::new(server.clone()),
            nats: server
                .nats
                .is_on()
                .then(|| Nats::new(&server.nats, &server.tls, server.timeout)),
            parallel_requests: server.parallel_requests,
        }
    }
}

impl Transport for Connection {
    fn call(&mut self, request: Request) -> Result<Reply, Failure> {
        self.http.call_all(&[request]).swap_remove(0)
    }

    fn call_all(&mut self, requests: &[Request]) -> Vec<Result<Reply, Failure>> {
        self.http.call_all(requests)
    }

    fn wave_length(&self) -> usize {
        match self.parallel_requests {
            1 => 1,
            several => several * REQUESTS_FOR_A_CONNECTION,
        }
    }

    fn broker(&mut self) -> Option<&mut dyn Broker> {
        Some(self.nats.as_mut()?)
    }
}
