//! In the examples, `«` and `»` enclose what has to be masked. All values are made up.

use std::borrow::Cow;

use proptest::{prelude::*, test_runner::RngSeed};

use super::{MASK, Masks};

/// Checks the exact output, for both kinds of line break.
fn check(example: &str) {
    let masks = Masks::default();
    for example in [
        example.to_owned(),
        format!("{example}\n").replace('\n', "\r\n"),
    ] {
        let input = example.replace(['«', '»'], "");
        let pieces: Vec<&str> = example.split(['«', '»']).step_by(2).collect();
        let output = masks.apply(&input);
        assert_eq!(output, pieces.join(MASK));
        assert_eq!(matches!(output, Cow::Borrowed(_)), pieces.len() == 1);
    }
}

fn check_lines(examples: &str) {
    examples.lines().for_each(check);
    check(examples);
}

fn site(pattern: &str) -> Masks {
    Masks::with_patterns(&[pattern.to_owned()]).unwrap()
}

#[test]
fn masks_variables() {
    check_lines(
        r#"export HF_TOKEN=«hf_MADEUP»
DB_PASSWORD='«made up»' ./load
declare -x PGPASSWORD="«pa$$word»"; MYSQL_PWD=«madeup» run
setenv API_TOKEN «MADEUP»
set db_password = «madeup»
set -gx WANDB_API_KEY «madeup»
$env:API_KEY = "«MADEUP»"
: "${API_TOKEN:=«MADEUP»}"
TOKEN=${1:-«MADEUP»} PASSWORD="${PASSWORD:-«made up»}"
#SBATCH --export=ALL,TOKEN=«MADEUP»,N=1
environment = "A=b APPTAINERENV_PASSWORD='«made up»' SECRET=«MADEUP»"
docker run -e AWS_SECRET_ACCESS_KEY=«MADE/UP+123» image
# export SMTP_PASS=«madeup»
DB_PASS='«made up»' PASSWORD='«$madeup1!»' CI_JOB_TOKEN=«MADEUP» LAB_KEY=«MADEUP123456»
SERVICE_KEY=«MADEUP0123456789abcdef»"#,
    );
}

#[test]
fn masks_options() {
    check_lines(
        r#"fit --api-key «MADEUP1» --password=«MADEUP» hub.token=«MADEUP»
arguments = "--password '«made up»' --token ""«MADEUP»"""
run(["fit", "--token", "«MADEUP»"])
wandb login --relogin «MADEUP0123»
hf auth login --token «MADEUP»
aws configure set aws_secret_access_key «MADEUP»
sshpass -p «MADEUP» ssh -p 22 store mysql -p«MADEUP»
bash -c "mysqldump -u ann -p'«made up»' results"
docker login -u ann -p «MADEUP» registry.example.org
mysql -h $(hostname) -p«madeup»
openssl enc -pass pass:«MADEUP»
htpasswd -b file ann «madeup»
echo "db:5432:results:ann:«madeup»" >> ~/.pgpass
echo «MADEUP» > ~/.hf_token
redis-cli -a «MADEUP» ping
lftp -u ann,«MADEUP» store
smbclient //store/x -U 'ann%«MADEUP»'
sqlplus ann/«MADEUP»@db
openssl rsa -passin pass:«MADEUP» -passout "pass:«made up»"
echo '«made|up»' | kinit ann
printf '%s\n' «MADEUP» | sudo -S true
docker login --password-stdin <<< "«MADEUP»""#,
    );
    check("fit --token \\\n  «MADEUP» \\\n  --password «MADEUP»\\\n -v");
    check("mysql -u ann \\\n  -p«MADEUP» results");
}

#[test]
fn masks_headers_and_urls() {
    check_lines(
        r#"curl -u ann:«MADEUP» -H 'Authorization: Bearer «MADEUP»' -H "X-Api-Key: «madeup»"
curl --header "PRIVATE-TOKEN: «MADEUP»" -H 'Cookie: «a=MADEUP1; b=2»'
pip install git+https://ann:«MADE@UP»@git.example.org/x.git
git clone https://«MADEUP0123456789abcdef»@example.org/x
wget "https://example.org/x?token=«MADEUP»&n=1&X-Amz-Signature=«MADEUP»"
load "Server=db;Uid=ann;Pwd=«MADEUP»;"
curl https://hooks.slack.com/services/«T0/B0/MADEUP»
curl https://api.telegram.org/bot123456:«MADEUPMADEUPMADEUP»/sendMessage
fit «ghp_MADEUP0123456789» «AKIAMADEUPMADEUP0000» «eyJMADEUP.eyJMADEUP.MADEUP»"#,
    );
}

#[test]
fn masks_embedded_languages() {
    check_lines(
        r#"connect(user="ann", password="«made up»")
os.environ["HF_TOKEN"] = "«MADEUP»"
os.environ.setdefault("API_KEY", "«MADEUP»")
login("«MADEUP»"); wandb.login(key="«MADEUP»"); ftp.login("ann", "«madeup»")
headers = {"Authorization": "Bearer «MADEUP»", 'apiKey': '«MADEUP»'}
Sys.setenv(GITHUB_PAT = "«MADEUP1»")
curl -d "{\"password\":\"«made up»\",\"n\":1}"
  password: «madeup»
machine example.org login ann password «madeup»
get(url, auth=("ann", "«madeup»"))
API_KEY: str = "«madeup»"
echo "machine example.org login ann password «madeup»" > ~/.netrc
printf "machine example.org\nlogin ann\npassword «madeup»\n" > ~/.netrc
CREATE USER ann IDENTIFIED BY '«madeup»';"#,
    );
    check("[client]\npassword = «madeup»");
    check("machine example.org\n  login ann\n  password «madeup»");
}

#[test]
fn masks_private_keys() {
    check(
        "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\n«MADEUP»\n«UP==»\n-----END RSA PRIVATE KEY-----",
    );
    check(
        r#"{"private_key": "-----BEGIN PRIVATE KEY-----\n«MADEUP»\n-----END PRIVATE KEY-----\n"}"#,
    );
    check("-----BEGIN OPENSSH PRIVATE KEY-----\n«MADEUPMADEUPMADEUP»\nEOF\nls");
    check("-----BEGIN CERTIFICATE-----\nMADEUPMADEUPMADEUP\n-----END CERTIFICATE-----");
    check("grep -e '-----BEGIN PRIVATE KEY-----' file");
}

#[test]
fn masks_up_to_a_cut() {
    let masks = Masks::default();
    assert_eq!(masks.apply("PASSWORD='made u"), format!("PASSWORD='{MASK}"));
    assert_eq!(
        masks.apply("-----BEGIN PRIVATE KEY-----\nMADEUPMADEUPMADEUP\nMAD"),
        format!("-----BEGIN PRIVATE KEY-----\n{MASK}\n{MASK}")
    );
}

#[test]
fn keeps_harmless_lines() {
    check_lines(
        r#"export HF_TOKEN=$(cat ~/.hf_token) API_KEY="$MY_KEY" SECRET=`cat x` PASSWORD=${1}
TOKEN_FILE=/home/ann/token SECRET_NAME=results TOKEN=~/token PASSWORD={{ password }}
TOKENIZERS_PARALLELISM=false PASS=1 PWD=/tmp OLDPWD=work PASS=$((PASS+1)) FIRST_PASS=coarse
fit --tokenizer gpt2 --max-tokens 512 --eos_token endoftext --use-auth-token --fast
fit --token "<|im_end|>" --no-password results --password-file pw.txt
sort --key 2,2 --key=1n; mkdir -p out; ssh -p 22 store; mysql -u ann -p results
psql --password results
build --secret id=hub,src=file --secret HUB_TOKEN=mine --hf-token hf_xxx --token your_token
openssl enc -pass pass:"$seed"
PASS=production TOTAL_TOKEN=10B N_TOKEN=1000000 PRIVATE_KEY=id_rsa AUTH=oauth2
echo "PASS: test_01"
run "fit --token '$TOKEN1'"
sshpass -f file ssh -p 2222 store
git checkout 89e6c98d92887913cadf06b2adb97f26cde4849b
git clone ssh://git@example.org:22/x https://ann:${TOKEN}@example.org/x
apptainer pull docker://ubuntu:24.04@sha256:0123456789abcdef
curl -u "$USER:$PASSWORD" -H "Authorization: Bearer $TOKEN"
login(token=hf_token); connect(user=user, password=password)
token = os.environ["HF_TOKEN"]
api_key = args.api_key
password = getpass()
headers = {"Authorization": f"Bearer {token}", "token": token}
def fit(token: str, password: Optional[str] = None):
read -s -p "Password: " reply; echo "done"
echo "Usage: fit --token TOKEN, or give the --password option"
echo "${HF_TOKEN:?is needed} ${HF_TOKEN:-not set} ${HF_TOKEN:0:4}"
echo "$PASSWORD" | kinit ann
# Run wandb login first, and set HF_TOKEN before that. Password: ask Ann.
On the other machine you need a
password and a second factor.
PW="mpirun pw.x" SSH_KEY=id_ed25519 out=hf_checkpoints_llama2_7b"#,
    );
}

#[test]
fn site_patterns_mask_the_match_or_group_one() {
    assert_eq!(
        site("lab-[0-9]+").apply("a lab-12 b"),
        format!("a {MASK} b")
    );
    assert_eq!(
        site(r"pin (\S+)").apply("pin 12 b"),
        format!("pin {MASK} b")
    );
    assert_eq!(site("[A-Z]+").apply("a B"), format!("a {MASK}"));
}

#[test]
fn text_that_never_settles_is_masked_whole() {
    assert_eq!(site(r"\*(x)").apply("a *xxxxxxxxxx"), MASK);
}

#[test]
fn bad_patterns_are_named() {
    let error = |pattern: &str| {
        Masks::with_patterns(&[pattern.to_owned()])
            .unwrap_err()
            .to_string()
    };
    assert_eq!(error("a*"), "the pattern `a*` matches the empty text");
    assert!(error("(a").starts_with("the pattern `(a` is not a valid regular expression: "));
}

#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "password", "TOKEN", "--token", "Cookie", "Bearer ", "=", ":", " = ", " ", " ", "\"", "'", "\\",
    "\n", "\r\n", "${", ":-", "}", "$", "(", ")", "[", ",", "@", "/", "a://", "mysql ", "-p", "curl ",
    "-u", "sshpass ", "sqlplus ", "openssl ", "pass:", "wandb ", "login", "echo ", "|", "kinit", "<<<",
    "setenv ", "-----BEGIN PRIVATE KEY-----", "-----END ", "-----BEGIN ", "hf_", "MADEUP0123456789",
    "x1", "é", "密", "*", "-", "#", MASK,
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn masking_twice_changes_nothing(
        fragments in prop::collection::vec(prop::sample::select(FRAGMENTS), 0..30),
    ) {
        static WITH_PATTERN: std::sync::LazyLock<Masks> =
            std::sync::LazyLock::new(|| site(r"[A-Z*]{3}|é."));
        let text = fragments.concat();
        for masks in [&Masks::default(), &WITH_PATTERN] {
            let once = masks.apply(&text);
            prop_assert_eq!(masks.apply(&once), &*once);
        }
    }
}
