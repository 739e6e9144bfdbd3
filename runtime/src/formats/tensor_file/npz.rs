//! NumPy's `.npz`: a zip archive with a `NAME.npy` for each array.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};

use anyhow::{Context, Result, bail, ensure};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::header::Header;
use super::npy;
use crate::device::Tensor;

/// The limit on a compressed array, as a few megabytes can claim to inflate to any size. Uncompressed arrays have none.
const MAX_INFLATED_BYTES: u64 = 4 << 30;

fn archive(file: &File) -> Result<ZipArchive<BufReader<&File>>> {
    ZipArchive::new(BufReader::new(file)).context("it is a zip archive that is truncated or damaged")
}

/// The index of each array's zip entry, by the array's name.
pub struct Table(BTreeMap<String, usize>);

impl Table {
    /// Refuses an archive with any entry that could be neither read nor copied.
    pub fn read(file: &File) -> Result<Self> {
        let (mut archive, mut arrays) = (archive(file)?, BTreeMap::new());
        for index in 0..archive.len() {
            let entry = archive.by_index_raw(index).context("it is a damaged zip archive")?;
            let name = entry.name();
            if name.ends_with("/data.pkl") {
                bail!("it is a zip archive of pickles, as torch.save writes; save it as .safetensors");
            }
            ensure!(!entry.encrypted(), "its `{name}` is encrypted");
            ensure!(
                matches!(entry.compression(), CompressionMethod::Stored | CompressionMethod::Deflated),
                "its `{name}` is compressed by another method than deflate; save it with numpy.savez_compressed"
            );
            arrays.extend(name.strip_suffix(".npy").map(|name| (name.to_owned(), index)));
        }
        Ok(Self(arrays))
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    /// The header and the entry index of the array `name`, which must be one of [`names`](Self::names).
    pub fn header(&self, file: &File, name: &str) -> Result<(Header, usize)> {
        let (mut archive, index) = (archive(file)?, self.0[name]);
        let entry = archive.by_index(index)?;
        let (bytes, is_stored) = (entry.size(), entry.compression() == CompressionMethod::Stored);
        ensure!(!is_stored || bytes <= file.metadata()?.len(), "`{name}` claims {bytes} bytes; the archive is damaged");
        ensure!(
            is_stored || bytes <= MAX_INFLATED_BYTES,
            "`{name}` inflates to {bytes} bytes, and the limit is {} GiB; save it uncompressed, with numpy.savez",
            MAX_INFLATED_BYTES >> 30
        );
        Ok((npy::read_header(entry, bytes).with_context(|| format!("`{name}`"))?, index))
    }
}

/// Skips `offset` bytes of entry `index`, calls `read` to consume the rest, and then checks the entry's CRC.
pub fn read_entry(
    file: &File,
    index: usize,
    offset: u64,
    read: impl FnOnce(&mut dyn Read) -> Result<()>,
) -> Result<()> {
    let read_whole = || {
        let mut archive = archive(file)?;
        let mut entry = archive.by_index(index)?;
        io::copy(&mut (&mut entry).take(offset), &mut io::sink())?;
        read(&mut entry)?;
        // The CRC is compared by the read that finds the end.
        ensure!(entry.read(&mut [0])? == 0, "the array inflates to more than its stated size");
        Ok(())
    };
    read_whole().context("the archive is damaged")
}

/// Writes `tensor` under `name`, with the comment and all the other entries of `old`, which are copied raw.
pub fn write(out: &mut (impl Write + Seek), old: Option<&File>, name: &str, tensor: &Tensor) -> Result<()> {
    let (mut writer, name) = (ZipWriter::new(out), format!("{name}.npy"));
    if let Some(mut old) = old.map(archive).transpose()? {
        writer.set_raw_comment(old.comment().into())?;
        for index in 0..old.len() {
            let entry = old.by_index_raw(index)?;
            if entry.name() != name {
                writer.raw_copy_file(entry)?;
            }
        }
    }
    writer.start_file(
        name,
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true),
    )?;
    npy::write(&mut writer, tensor)?;
    Ok(writer.finish().map(drop)?)
}
