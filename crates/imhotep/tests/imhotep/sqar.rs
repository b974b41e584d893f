use std::fs;

use shardmill_imhotep::sqar::{Compressor, Packing, pack, unpack};
use shardmill_store::Folder;

use crate::support::{Dump, files};

#[test]
fn every_packing_unpacks_to_the_same_files_and_notices_damage() {
    let scratch = tempfile::tempdir().unwrap();
    let shard = Dump::random(5).write(scratch.path(), 1).unwrap();
    fs::write(shard.path().join("long"), "several Snappy blocks ".repeat(12_000)).unwrap();
    for compressor in [Compressor::Gzip, Compressor::None, Compressor::Snappy] {
        for per_file in [false, true] {
            let folder = scratch.path().join(format!("{compressor}-{per_file}"));
            let (sqar, packing) = (Folder::new(folder.join("a.sqar")), Packing { compressor, per_file });
            let totals = pack(&shard.store(), &sqar, packing).unwrap();
            assert_eq!(files(folder.join("a.sqar")).len() as u64, 1 + if per_file { totals.files } else { 1 });
            assert_eq!(unpack(&sqar, &folder.join("a")).unwrap(), totals);
            assert_eq!(files(folder.join("a")), files(shard.path()));
            assert!(pack(&shard.store(), &sqar, packing).unwrap_err().to_string().contains("exists"));

            let archive = folder.join(if per_file { "a.sqar/archive2.bin" } else { "a.sqar/archive0.bin" });
            let mut bytes = fs::read(&archive).unwrap();
            bytes[60] ^= 1;
            fs::write(&archive, bytes).unwrap();
            let error = unpack(&sqar, &folder.join("b")).unwrap_err().to_string();
            assert!(error.contains(".bin is damaged at byte"), "{error}");
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
        }
    }
}

#[test]
fn nothing_leads_out_of_its_folder() {
    const EMPTY: &str = "0\t0\td41d8cd98f00b204e9800998ecf8427e\t0";
    let scratch = tempfile::tempdir().unwrap();
    let (sqar, out) = (scratch.path().join("a.sqar"), scratch.path().join("out/a"));
    fs::create_dir(&sqar).unwrap();
    fs::write(sqar.join("archive.bin"), "").unwrap();
    fs::write(scratch.path().join("other"), "").unwrap();
    std::os::unix::fs::symlink("../other", sqar.join("link.bin")).unwrap();
    let with = |contents: String| {
        fs::write(sqar.join("metadata.txt"), contents).unwrap();
        unpack(&Folder::new(&sqar), &out).map_err(|error| error.to_string())
    };
    let absolute = scratch.path().join("x").display().to_string();
    for path in ["../x", "a/../../x", &absolute] {
        assert!(with(format!("{path}\t{EMPTY}\n")).unwrap_err().contains("metadata.txt:1: the path"));
        assert!(with(format!("x\t{EMPTY}\tnone\t{path}\n")).unwrap_err().contains("is not within the sqar"));
    }
    assert!(with(format!("x\t{EMPTY}\tnone\tlink.bin\n")).unwrap_err().contains("symbolic link"));
    assert!(with(format!("x\t{EMPTY}\nx\t{EMPTY}\n")).unwrap_err().contains("listed twice"));
    assert!(with(String::new()).unwrap_err().contains("not a finished sqar"));
    assert!(!out.exists());
    assert_eq!(with(format!("a/x\t{EMPTY}\r\n")).unwrap().files, 1);
    let packed = pack(&Folder::new(&sqar), &Folder::new(scratch.path().join("b.sqar")), Packing::default());
    assert!(packed.unwrap_err().to_string().contains("symbolic link"));
}
