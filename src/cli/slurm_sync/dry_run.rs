//! A transport that prints the requests, and answers as an empty server of version 1.5 would.

use std::io::{
    Write, {self},
};

use anyhow::Result;

use crate::cockpit::{Reply, Transport};

pub struct Printer;

impl Transport for Printer {
    fn call(&mut self, path: &str, body: Option<&[u8]>) -> Result<Reply> {
        let Some(body) = body else {
            return Ok(Reply {
                status: 200,
                body: r#"{"jobs": []}"#.into(),
            });
        };
        let route = path.trim_start_matches("jobs/").trim_end_matches('/');
        writeln!(
            io::stdout(),
            "{{\"route\":\"{route}\",\"body\":{}}}",
            crate::sys::text::printable_json(str::from_utf8(body)?)
        )?;
        Ok(Reply {
            status: 201,
            body: String::new(),
        })
    }
}
