//! The flags of Imhotep's TsvConverter.

use std::path::PathBuf;
use std::time::Duration;

use shardmill_store::Login;

#[derive(clap::Args)]
pub struct ConvertOptions {
    /// Where input waits, as DATASET/FILE.tsv, .csv, .tsv.gz or .csv.gz
    #[arg(short, long, value_name = "LOCATION")]
    pub index_loc: String,

    /// Where converted input is moved
    #[arg(short, long, value_name = "LOCATION")]
    pub success_loc: String,

    /// Where failed input is moved, beside its error log
    #[arg(short, long, value_name = "LOCATION")]
    pub failure_loc: String,

    /// The root for shards: a local folder gets Flamdex directories, and hdfs:, s3n: or s3a: get sqars
    #[arg(short, long, value_name = "LOCATION")]
    pub data_loc: String,

    /// A local folder for scratch files [default: the temporary folder]
    #[arg(short, long, value_name = "FOLDER")]
    pub build_loc: Option<PathBuf>,

    /// The Kerberos principal for hdfs: locations
    #[arg(short = 'p', long, value_name = "PRINCIPAL")]
    pub hdfs_principal: Option<String>,

    /// That principal's keytab
    #[arg(short = 'k', long, value_name = "FILE")]
    pub hdfs_keytab: Option<String>,

    /// Give mode 0777 to local dataset folders under the success and failure locations; it cannot set modes on HDFS
    #[arg(short, long)]
    pub qa_mode: bool,

    /// Accepted, also as -parallelbuilds, and without effect: each file is built on all cores
    #[arg(long, value_name = "N")]
    pub parallelbuilds: Option<u32>,

    /// Take a file only if it stays unchanged for this long [default: 500ms, or 3s on HDFS and S3]
    #[arg(long, value_name = "DURATION", value_parser = shardmill_formats::parse_duration)]
    pub quiet: Option<Duration>,
}

impl ConvertOptions {
    pub(super) fn login(&self) -> Login {
        Login { principal: self.hdfs_principal.clone(), keytab: self.hdfs_keytab.clone(), ..Login::default() }
    }
}
