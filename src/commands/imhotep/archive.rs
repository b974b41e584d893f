use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::json;
use shardmill_imhotep::sqar::{self, Compressor, Packing, Totals};
use shardmill_store::Store;

use crate::report::{self, Status, Usage, counted, size};

const PACK_EXAMPLES: &str = "\
Examples:
  shardmill imhotep pack nasa/index19950801.00-19950802.00.20171006095305 s3://imhotep/nasa
  shardmill imhotep pack shard copy.sqar --compressor snappy";

const UNPACK_EXAMPLES: &str = "\
Examples:
  shardmill imhotep unpack s3://imhotep/nasa/index19950801.00-19950802.00.20171006095305.sqar nasa";

/// Pack a Flamdex directory as a sqar archive
#[derive(clap::Args)]
#[command(after_help = PACK_EXAMPLES)]
pub struct PackArgs {
    /// A Flamdex directory: a path, or an s3:// or hdfs:// URL
    shard: String,

    /// The folder or URL in which to make SHARD.sqar, or a name that ends in .sqar
    target: String,

    /// gzip, none or snappy
    #[arg(long, default_value_t)]
    compressor: Compressor,

    /// Give each member an archive file of its own
    #[arg(long)]
    per_file: bool,

    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

/// Unpack a sqar archive, checking every member's MD5
#[derive(clap::Args)]
#[command(after_help = UNPACK_EXAMPLES)]
pub struct UnpackArgs {
    /// A path, or an s3:// or hdfs:// URL
    sqar: String,

    /// The local folder in which to make the shard's directory
    #[arg(default_value = ".")]
    folder: PathBuf,

    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

pub fn pack(args: PackArgs) -> Result<Status> {
    let (shard, name) = open_folder(&args.shard)?;
    if name.ends_with(".sqar") {
        bail!("{} is a sqar already", args.shard);
    }
    let target = match args.target.trim_end_matches('/') {
        named if named.ends_with(".sqar") => named.to_owned(),
        _ => shardmill_store::open(&args.target)?.locate(&format!("{name}.sqar")),
    };
    let packing = Packing { compressor: args.compressor, per_file: args.per_file };
    conclude("Packed", sqar::pack(&*shard, &*shardmill_store::open(&target)?, packing)?, &target, args.json)
}

pub fn unpack(args: UnpackArgs) -> Result<Status> {
    if args.folder.to_string_lossy().contains("://") {
        bail!(Usage("unpack writes to a local folder".to_owned()));
    }
    let (sqar, name) = open_folder(&args.sqar)?;
    let path =
        args.folder.join(Path::new(&name).file_stem().filter(|_| name.ends_with(".sqar")).unwrap_or(name.as_ref()));
    conclude("Unpacked", sqar::unpack(&*sqar, &path)?, &path.display().to_string(), args.json)
}

/// Also returns its own name.
fn open_folder(location: &str) -> Result<(Arc<dyn Store>, String)> {
    let store = shardmill_store::open(location)?;
    if store.list("")?.is_empty() {
        bail!("{location} is missing or empty");
    }
    let path = if store.is_remote() { PathBuf::from(location) } else { Path::new(location).canonicalize()? };
    Ok((store, path.file_name().unwrap_or_default().to_string_lossy().into_owned()))
}

fn conclude(verb: &str, Totals { files, bytes }: Totals, path: &str, json: bool) -> Result<Status> {
    if json {
        report::print(json!({ "path": path, "files": files, "bytes": bytes }))?;
    } else {
        report::note(format_args!("{verb} {} ({}) into {path}.", counted(files, "file"), size(bytes)));
    }
    Ok(Status::Done)
}
