//! What masking costs for ordinary scripts, and for text that is made to be slow.

use std::hint::black_box;

use base::model::Masks;

use crate::measure::{best_of, compare, seconds};

const ORDINARY: &str =
    "#SBATCH --time=1:00:00\nexport OUT=$HOME/out\nsrun python fit.py --lr 0.1 --max-tokens 512\n";
const WITH_SECRETS: &str = "#SBATCH --time=1:00:00\nexport HF_TOKEN=MADEUP\nsrun python fit.py --lr 0.1 --max-tokens 512\n";
/// Each is repeated, so that one rule begins its work at every place.
#[rustfmt::skip]
const HOSTILE: &[&str] = &[
    "\"", "'", "\\", " ", "\n", "#\n", "password=", "password=\"", "password=a ", "pwd=a1b ", "password: ", "password = ",
    "-----BEGIN", "-----BEGIN PRIVATE KEY-----", "-----BEGIN PRIVATE KEY-----\na\n", "a://", "a://a:b@", "mysql ", "mysql -pa;",
    "curl -u a:b ", "ab=", "ab ", "-a ", "--token ", "--password a ", "${TOKEN:-", "echo ", "echo a|", "echo a|kinit;", "<<<",
    "kinit<<<a ", "login(\"", "\"Cookie:", "token='token=\"", "set ", "password ", "hf_", "a,", "sshpass ", "wandb login ", "\\\n",
    "'--token' ", "$", "token=$a ", "token=[", "login(\"a ", "auth=(\"", "echo $(", "echo a>", "token='a", "login(\"login('", "PASSWORD=a,",
];

/// For 64 KiB, and for 16 times that.
fn milliseconds(unit: &str) -> [f64; 2] {
    let masks = Masks::default();
    let texts = [64 << 10, 1 << 20].map(|size| unit.repeat(size / unit.len()));
    let time = |text: &String| vec![1e3 * seconds(|| drop(black_box(masks.apply(text))))];
    best_of(9, [&texts[0], &texts[1]], time).map(|figures| figures[0])
}

pub fn run() {
    let hostile = HOSTILE.iter().map(|unit| (unit, milliseconds(unit)));
    let (worst, of_worst) = hostile.max_by(|a, b| a.1[1].total_cmp(&b.1[1])).unwrap();
    for (what, [small, large]) in [
        ("an ordinary script".to_owned(), milliseconds(ORDINARY)),
        (
            "a secret on every third line".to_owned(),
            milliseconds(WITH_SECRETS),
        ),
        (
            format!("the slowest of {} hostile texts, {worst:?}", HOSTILE.len()),
            of_worst,
        ),
    ] {
        compare(
            &format!("Masking 1 MiB of {what}, against 64 KiB"),
            large,
            small,
            "ms",
            "16x, and 2 ms for 64 KiB",
        );
    }
}
