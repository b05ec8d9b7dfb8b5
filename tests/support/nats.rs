//! A real `nats-server`, and just enough of a client to listen and to publish. It needs the rig.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Command},
    sync::{Arc, Mutex, mpsc},
    thread,
};

use super::{model::Event, pause, wait_for};

pub const ADDRESS: &str = "127.0.0.1:4222";
pub const URL: &str = "nats://127.0.0.1";

pub struct Broker(Child);

impl Broker {
    /// `lines` are for its configuration.
    pub fn start(lines: &str) -> Self {
        fs::write(
            "/lab/nats.conf",
            format!("listen: {ADDRESS}\nlog_file: /lab/log/nats.log\n{lines}\n"),
        )
        .unwrap();
        let server = Command::new("nats-server")
            .args(["-c", "/lab/nats.conf"])
            .spawn()
            .unwrap();
        wait_for("the broker", || TcpStream::connect(ADDRESS).is_ok());
        Self(server)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Sends the commands, and then hands on messages until `on_pong` is false or the connection ends.
fn converse(commands: &str, on_pong: impl Fn() -> bool, hear: &impl Fn(String)) -> Option<()> {
    let mut stream = BufReader::new(TcpStream::connect(ADDRESS).ok()?);
    write!(
        stream.get_mut(),
        "CONNECT {{\"verbose\":false}}\r\n{commands}PING\r\n"
    )
    .ok()?;
    loop {
        let mut line = String::new();
        stream
            .read_line(&mut line)
            .ok()
            .filter(|&length| length > 0)?;
        match Vec::from_iter(line.split_whitespace())[..] {
            ["PING"] => stream.get_mut().write_all(b"PONG\r\n").ok()?,
            ["PONG"] if !on_pong() => return Some(()),
            ["MSG", .., length] => {
                let mut message = vec![0; length.parse().ok()?];
                stream.read_exact(&mut message).ok()?;
                hear(String::from_utf8(message).unwrap());
            }
            _ => {}
        }
    }
}

pub fn publish(subject: &str, message: &str) {
    converse(
        &format!("PUB {subject} {}\r\n{message}\r\n", message.len()),
        || false,
        &drop,
    )
    .unwrap();
}

/// Returns once it has subscribed, and comes back after each outage.
pub fn subscribe(subject: &str, hear: impl Fn(String) + Send + 'static) {
    let command = format!("SUB {subject} 1\r\n");
    let (subscribed, news) = mpsc::channel();
    thread::spawn(move || {
        loop {
            converse(
                &command,
                || {
                    let _ = subscribed.send(());
                    true
                },
                &hear,
            );
            pause(0.005);
        }
    });
    news.recv().unwrap();
}

pub struct Consumer(Arc<Mutex<Vec<Event>>>);

impl Consumer {
    pub fn of(subject: &str) -> Self {
        let events = Arc::new(Mutex::new(Vec::new()));
        let heard = Arc::clone(&events);
        subscribe(subject, move |message| {
            let lines = message.lines().filter(|line| !line.starts_with('#'));
            heard
                .lock()
                .unwrap()
                .extend(lines.map(|line| Event::parse(line).expect(line)));
        });
        Self(events)
    }

    pub fn events(&self) -> Vec<Event> {
        self.0.lock().unwrap().clone()
    }

    /// Such as `start_job 3`, of those that are not marked as a replay.
    pub fn live(&self) -> Vec<String> {
        let live = self
            .events()
            .into_iter()
            .filter(|event| !event.tags.contains_key("replay"));
        live.map(|event| format!("{} {}", event.tags["function"], event.body["jobId"]))
            .collect()
    }

    #[track_caller]
    pub fn wait_for(&self, expected: &[&str]) {
        super::eventually(|| self.live().len() >= expected.len());
        assert_eq!(self.live(), expected);
    }
}
