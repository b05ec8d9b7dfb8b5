//! A stand-in for the flags of cc-backend 1.5 with which `cockpit-init` sets a server up.

use std::{env, fs, time::SystemTime};

use base64::prelude::*;
use ring::signature::Ed25519KeyPair;
use rusqlite::Connection;
use serde_json::json;

const STOCK_ENVIRONMENT: &str = include_str!("../samples/stock-keys.env");

fn init() {
    fs::create_dir("var").unwrap();
    fs::create_dir("var/job-archive").unwrap();
    fs::write(".env", STOCK_ENVIRONMENT).unwrap();
    let config = json!({"main": {"addr": "127.0.0.1:8080"}, "cron": {}, "auth": {"jwts": {"max-age": "2000h"}}});
    fs::write("config.json", config.to_string()).unwrap();
    let table = "CREATE TABLE hpc_user (username TEXT PRIMARY KEY, password TEXT, roles TEXT)";
    database().execute(table, []).unwrap();
}

fn database() -> Connection {
    Connection::open("var/job.db").unwrap()
}

fn add_user(description: &str) {
    let [name, roles, ""] = Vec::from_iter(description.split(':'))[..] else {
        panic!("every user of the machine could see this password")
    };
    let roles = json!(Vec::from_iter(roles.split(','))).to_string();
    database()
        .execute("INSERT INTO hpc_user VALUES (?1, NULL, ?2)", (name, roles))
        .unwrap();
}

fn print_token(name: &str) {
    let query = "SELECT roles FROM hpc_user WHERE username = ?1";
    let roles: String = database()
        .query_row(query, [name], |row| row.get(0))
        .unwrap();
    let environment = fs::read_to_string(".env").unwrap();
    let line = environment
        .lines()
        .find(|line| line.starts_with("JWT_PRIVATE_KEY"))
        .unwrap();
    let private = BASE64_STANDARD
        .decode(line.split('"').nth(1).unwrap())
        .unwrap();
    let key = Ed25519KeyPair::from_seed_unchecked(&private[..32]).unwrap();
    let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 2000 * 3600;
    let claims = format!(r#"{{"sub": "{name}", "roles": {roles}, "exp": {expiry}}}"#);
    let signed = [r#"{"alg":"EdDSA"}"#, &claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part))
        .join(".");
    let signature = BASE64_URL_SAFE_NO_PAD.encode(key.sign(signed.as_bytes()));
    println!("JWT: Successfully generated JWT for user '{name}': {signed}.{signature}");
}

fn main() {
    let arguments = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["-version"] => println!("Version: stand-in"),
        ["-init"] => init(),
        ["-add-user", description] => add_user(description),
        ["-jwt", name] => print_token(name),
        _ => panic!("unknown flags"),
    }
}
