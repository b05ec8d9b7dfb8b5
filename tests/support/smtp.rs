//! A mail server on loopback that keeps what it is given.

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

#[derive(Clone, Default)]
pub struct MailServer {
    pub url: String,
    mails: Arc<Mutex<Vec<String>>>,
    is_down: Arc<AtomicBool>,
}

impl MailServer {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("smtp://{}", listener.local_addr().unwrap()),
            ..Self::default()
        };
        let serving = server.clone();
        thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|stream| _ = serving.talk(stream))
        });
        server
    }

    fn talk(&self, mut stream: TcpStream) -> std::io::Result<()> {
        if self.is_down.load(Relaxed) {
            return stream.write_all(b"421 down\r\n");
        }
        stream.write_all(b"220 ready\r\n")?;
        let mut lines = BufReader::new(stream.try_clone()?)
            .lines()
            .map_while(Result::ok);
        let mut envelope = Vec::new();
        while let Some(line) = lines.next() {
            if line == "DATA" {
                stream.write_all(b"354 go on\r\n")?;
                envelope.extend(lines.by_ref().take_while(|line| line != "."));
                self.mails
                    .lock()
                    .unwrap()
                    .push(envelope.join("\n").replace("=\n", ""));
            } else if line.starts_with("RCPT") {
                envelope.push(line);
            }
            stream.write_all(b"250 ok\r\n")?;
        }
        Ok(())
    }

    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Relaxed);
    }

    /// Those since the last call. Each begins with its `RCPT` lines.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.mails.lock().unwrap())
    }
}
