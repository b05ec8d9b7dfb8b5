//! Spares each request what ureq would do for it: a name lookup, a second packet, and three
//! changes of the socket's timeout.

use std::{
    fmt,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use ureq::{
    Agent, Error,
    config::Config,
    http::Uri,
    unversioned::{
        resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver},
        transport::{
            Buffers, ConnectionDetails, Connector, DefaultConnector, NextTimeout, Transport, time,
        },
    },
};

/// How long new connections go to the same addresses. After a failure there is a new agent anyway.
const ADDRESS_LIFE: Duration = Duration::from_secs(60);

/// An agent for one host.
pub fn agent(config: Config) -> Agent {
    Agent::with_parts(
        config,
        DefaultConnector::new().chain(Gather),
        LastLookup::<DefaultResolver>::default(),
    )
}

#[derive(Debug, Default)]
struct LastLookup<R> {
    resolver: R,
    last: Mutex<Option<(ResolvedSocketAddrs, Instant)>>,
}

impl<R: Resolver> Resolver for LastLookup<R> {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        match &*last {
            Some((addresses, found_at)) if found_at.elapsed() < ADDRESS_LIFE => {
                Ok(addresses.clone())
            }
            _ => Ok(last
                .insert((self.resolver.resolve(uri, config, timeout)?, Instant::now()))
                .0
                .clone()),
        }
    }
}

#[derive(Debug)]
struct Gather;

impl<T: Transport> Connector<T> for Gather {
    type Out = Gathering<T>;

    fn connect(&self, _: &ConnectionDetails, inner: Option<T>) -> Result<Option<Self::Out>, Error> {
        Ok(inner.map(|inner| Gathering {
            inner,
            request: Vec::new(),
        }))
    }
}

/// Holds a request back until its answer is awaited, so that head and body leave together.
struct Gathering<T> {
    inner: T,
    request: Vec<u8>,
}

/// Without the request, which has the token.
impl<T: fmt::Debug> fmt::Debug for Gathering<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.inner.fmt(out)
    }
}

/// Rounded up, the time that is left is the same in each quick request, and the socket keeps it.
fn in_whole_seconds(timeout: NextTimeout) -> NextTimeout {
    let time::Duration::Exact(left) = timeout.after else {
        return timeout;
    };
    NextTimeout {
        after: Duration::from_secs(left.as_secs_f64().ceil() as u64).into(),
        ..timeout
    }
}

impl<T: Transport> Transport for Gathering<T> {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.inner.buffers()
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), Error> {
        self.request
            .extend_from_slice(&self.inner.buffers().output()[..amount]);
        Ok(())
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        let timeout = in_whole_seconds(timeout);
        for part in self.request.chunks(self.inner.buffers().output().len()) {
            self.inner.buffers().output()[..part.len()].copy_from_slice(part);
            self.inner.transmit_output(part.len(), timeout)?;
        }
        self.request.clear();
        self.inner.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.inner.is_open()
    }

    fn is_tls(&self) -> bool {
        self.inner.is_tls()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU16, Ordering};

    use super::*;

    /// Answers with the number of the lookup as the port.
    #[derive(Debug, Default)]
    struct Counting(AtomicU16);

    impl Resolver for Counting {
        fn resolve(
            &self,
            _: &Uri,
            _: &Config,
            _: NextTimeout,
        ) -> Result<ResolvedSocketAddrs, Error> {
            let mut addresses = self.empty();
            addresses.push(([127, 0, 0, 1], self.0.fetch_add(1, Ordering::Relaxed)).into());
            Ok(addresses)
        }
    }

    #[test]
    fn looks_a_name_up_again_only_after_a_while() {
        let lookup = LastLookup::<Counting>::default();
        let port = || {
            lookup
                .resolve(&Uri::default(), &Config::default(), NextTimeout::default())
                .unwrap()[0]
                .port()
        };
        assert_eq!([port(), port()], [0, 0]);
        lookup.last.lock().unwrap().as_mut().unwrap().1 -= ADDRESS_LIFE;
        assert_eq!([port(), port()], [1, 1]);
    }
}
