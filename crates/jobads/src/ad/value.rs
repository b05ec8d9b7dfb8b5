//! ClassAd literals, in the old syntax that the schedd hands to a plugin.

use nom::{
    IResult, Parser,
    branch::alt,
    bytes::complete::{is_not, tag, tag_no_case},
    character::complete::{char, multispace0},
    combinator::{all_consuming, eof, not, value},
    multi::{fold_many0, separated_list0},
    number::complete::recognize_float,
    sequence::{delimited, terminated},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    Integer(i64),
    Real(f64),
    Text(String),
    List(Vec<Value>),
}

fn string(input: &str) -> IResult<&str, String> {
    // A backslash escapes a quote and nothing else, and not the quote that ends the value.
    let quote = value("\"", terminated(tag("\\\""), not((multispace0, eof))));
    let pieces = fold_many0(
        alt((quote, tag("\\"), is_not("\"\\"))),
        String::new,
        |text, piece| text + piece,
    );
    delimited(char('"'), pieces, char('"')).parse(input)
}

fn number(input: &str) -> IResult<&str, Value> {
    recognize_float
        .map_opt(|text: &str| {
            text.parse()
                .map(Value::Integer)
                .ok()
                .or_else(|| text.parse().map(Value::Real).ok())
        })
        .parse(input)
}

fn scalar(input: &str) -> IResult<&str, Value> {
    let truth = alt((
        value(true, tag_no_case("true")),
        value(false, tag_no_case("false")),
    ));
    delimited(
        multispace0,
        alt((string.map(Value::Text), number, truth.map(Value::Bool))),
        multispace0,
    )
    .parse(input)
}

impl Value {
    /// `None` for `undefined`, nested ads and expressions, which we never evaluate.
    pub fn parse(expression: &str) -> Option<Self> {
        let list = delimited(
            char('{'),
            separated_list0(char(','), scalar),
            (multispace0, char('}')),
        );
        all_consuming(alt((scalar, list.map(Self::List))))
            .parse(expression.trim())
            .ok()
            .map(|(_, value)| value)
    }

    /// From the output of a tool's `-json`, which writes an expression as a marked string.
    pub fn from_json(json: &serde_json::Value) -> Option<Self> {
        use serde_json::Value as Json;
        match json {
            Json::Bool(truth) => Some(Self::Bool(*truth)),
            Json::Number(n) => n
                .as_i64()
                .map(Self::Integer)
                .or_else(|| n.as_f64().map(Self::Real)),
            Json::String(text) if !text.starts_with("/Expr(") => Some(Self::Text(text.clone())),
            Json::Array(items) => items
                .iter()
                .map(Self::from_json)
                .collect::<Option<_>>()
                .map(Self::List),
            _ => None,
        }
    }

    pub fn integer(&self) -> Option<i64> {
        match *self {
            Self::Integer(n) => Some(n),
            Self::Real(n) => Some(n.ceil() as i64),
            Self::Bool(truth) => Some(truth.into()),
            _ => None,
        }
    }

    /// Any value as text; a list is joined by commas.
    pub fn into_text(self) -> String {
        match self {
            Self::Bool(truth) => truth.to_string(),
            Self::Integer(n) => n.to_string(),
            Self::Real(n) => n.to_string(),
            Self::Text(text) => text,
            Self::List(items) => items
                .into_iter()
                .map(Self::into_text)
                .collect::<Vec<_>>()
                .join(","),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Value::*, *};

    #[test]
    fn reads_literals() {
        let text = |text: &str| Text(text.into());
        for (expression, value) in [
            ("3", Integer(3)),
            (" -3 ", Integer(-3)),
            ("3.000000", Real(3.0)),
            ("1.5E+02", Real(150.0)),
            ("FALSE", Bool(false)),
            (r#""""#, text("")),
            (r#""a \"b\" c""#, text(r#"a "b" c"#)),
            (r#""C:\new\table""#, text(r"C:\new\table")),
            (r#""ends in \""#, text(r"ends in \")),
            (r#"{ "a","b" }"#, List(vec![text("a"), text("b")])),
            ("{  }", List(vec![])),
        ] {
            assert_eq!(Value::parse(expression), Some(value), "{expression}");
        }
    }

    #[test]
    fn evaluates_nothing() {
        for expression in [
            "undefined",
            "",
            "1 + 1",
            "trueish",
            r#""a" + "b""#,
            "[ A = 1 ]",
            "{ GPUs_a }",
            "\"open",
        ] {
            assert_eq!(Value::parse(expression), None, "{expression}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn strings_round_trip(text in r#"[a é"\\]{0,12}"#) {
            prop_assert_eq!(Value::parse(&format!("\"{}\"", text.replace('"', "\\\""))), Some(Text(text)));
        }

        #[test]
        fn padding_changes_nothing(expression in r#"[{}"\\,1e.t é-]{0,12}"#) {
            prop_assert_eq!(Value::parse(&format!(" {expression} ")), Value::parse(&expression));
        }
    }
}
