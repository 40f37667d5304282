//! Decides whether the user has given a path or a Hugging Face name, and reads the model from there.

use super::hub::{ModelName, Repository};
use super::model::folder::{Folder, LocalFolder};
use super::model::reader::Model;
use anyhow::{Context, Result, ensure};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub enum Source {
    /// The model's shards are named relative to this folder.
    Local(PathBuf),
    Hub(ModelName),
}

pub fn read(path: &Path, revision: Option<&str>) -> Result<(Model, Source)> {
    match path.metadata() {
        Ok(metadata) => {
            ensure!(revision.is_none(), "--revision is for a Hugging Face name, and {} is a path", path.display());
            read_local(path, metadata.is_dir())
        }
        Err(error) => {
            let name = path.to_str().filter(|_| error.kind() == ErrorKind::NotFound).and_then(ModelName::parse);
            let mut name = name.ok_or(error).with_context(|| path.display().to_string())?;
            name.revision = revision.map(str::to_owned).or(name.revision);
            let model = read_from_hub(&name).with_context(|| format!("{} is no file here", path.display()))?;
            Ok((model, Source::Hub(name)))
        }
    }
}

fn read_local(path: &Path, is_folder: bool) -> Result<(Model, Source)> {
    let folder = LocalFolder(if is_folder { path } else { path.parent().unwrap_or(path) }.to_owned());
    let model = if is_folder {
        Model::read_only_one(&folder, &folder.list().with_context(|| path.display().to_string())?)?
    } else {
        Model::read(&folder, Path::new(path.file_name().unwrap_or_default()))?
    };
    Ok((model, Source::Local(folder.0)))
}

fn read_from_hub(name: &ModelName) -> Result<Model> {
    let repository = Repository::new(name)?;
    if let Some(file) = name.model_file() {
        return Model::read(&repository, Path::new(file));
    }
    let files = repository.list().with_context(|| repository.describe(Path::new("")))?;
    Model::read_only_one(&repository, &name.candidates(files))
}
