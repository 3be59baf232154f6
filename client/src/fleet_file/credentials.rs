//! Where a region's credentials come from. Each source yields its own variables and no others.

use bucket_layout::store::Variables;

use super::{Environment, profile};
use crate::job_file::error::Problem;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Credentials {
    /// For each of the cloud's usual variables, the one that holds its value.
    Variables(Environment),
    /// The cloud's usual variables.
    Environment,
    /// A profile in AWS's shared files.
    Profile(String),
    /// The role of this machine or container.
    Instance,
}

impl Credentials {
    pub(super) fn resolve(
        &self,
        cloud: &Variables,
        env: &Environment,
    ) -> Result<Environment, Problem> {
        let get = |name: &str| env.get(name).filter(|value| !value.trim().is_empty()).cloned();
        let pass = |name: &&str| Some((name.to_string(), get(name)?));
        match self {
            Self::Variables(sources) => {
                let unset = |source| Problem::new(format!("{source} is not set"), "export it");
                let rename = |(name, source): (&String, &String)| {
                    Ok((name.clone(), get(source).ok_or_else(|| unset(source.clone()))?))
                };
                sources.iter().map(rename).collect()
            }
            Self::Environment => {
                let whole = cloud.ways.iter().find_map(|way| way.iter().map(pass).collect());
                whole.ok_or_else(|| {
                    let ways: Vec<_> = cloud.ways.iter().map(|way| way.join(" and ")).collect();
                    Problem::new(
                        "the environment has no credentials",
                        format!("set {}", ways.join("; or ")),
                    )
                })
            }
            Self::Profile(name) => profile::read(name, env),
            Self::Instance => {
                let consent = (Variables::INSTANCE_CREDENTIALS.to_owned(), "true".to_owned());
                Ok(cloud.of_instance.iter().filter_map(pass).chain([consent]).collect())
            }
        }
    }
}
