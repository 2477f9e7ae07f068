//! Fills the artifact bucket, and empties the plugins' bucket.
//!
//! Anyone can take a bucket's name, so each request names this account as the expected owner. S3 refuses it otherwise.

use std::time::Duration;

use anyhow::{Context, Result};
use aws_config::{SdkConfig, timeout::TimeoutConfig};
use aws_sdk_s3::{
    Client,
    primitives::ByteStream,
    types::{BucketLocationConstraint, ChecksumMode, CreateBucketConfiguration, PublicAccessBlockConfiguration},
};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_core::stack::CallError;

use super::{
    account::{Account, CONNECT_LIMIT, failed},
    artifacts::Artifacts,
};
use crate::output::note;

/// Enough for the layer on a slow connection.
const UPLOAD_LIMIT: Duration = Duration::from_mins(30);
const NOT_FOUND: Option<u16> = Some(404);

pub(super) struct Bucket<'a> {
    account: &'a Account,
    name: &'a str,
    s3: Client,
}

fn client(aws: &SdkConfig) -> Client {
    // A bucket's name cannot be put in front of an address or of `localhost`.
    let config = aws_sdk_s3::config::Builder::from(aws).force_path_style(aws.endpoint_url().is_some());
    Client::from_conf(config.build())
}

impl<'a> Bucket<'a> {
    pub(super) fn new(account: &'a Account, name: &'a str) -> Self {
        let s3 = client(&account.aws);
        Self { account, name, s3 }
    }

    /// Succeeds if the bucket exists in this account and region.
    pub(super) async fn head(&self) -> Result<(), CallError> {
        let request = self.s3.head_bucket().bucket(self.name);
        let request = request.expected_bucket_owner(&self.account.id);
        request.send().await.map_err(failed("s3:ListBucket"))?;
        Ok(())
    }

    pub(super) async fn upload(&self, artifacts: &Artifacts) -> Result<()> {
        match self.head().await {
            Err(error) if error.status == NOT_FOUND => self.create().await?,
            answer => answer?,
        }
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(CONNECT_LIMIT)
            .operation_attempt_timeout(UPLOAD_LIMIT)
            .operation_timeout(UPLOAD_LIMIT)
            .build();
        let patient = self.account.aws.to_builder().timeout_config(timeouts).build();
        let uploader = client(&patient);
        for file in &artifacts.manifest.files {
            let bytes = artifacts.read(file)?;
            let checksum = BASE64_STANDARD.encode(hex::decode(&file.sha256)?);
            if self.has(&file.key, &checksum, bytes.len()).await? {
                note(format!("{} is already in s3://{}", file.name, self.name));
                continue;
            }
            let mebibytes = bytes.len().div_ceil(1 << 20);
            note(format!(
                "Uploading {} ({mebibytes} MiB) to s3://{}",
                file.name, self.name
            ));
            let request = uploader.put_object().bucket(self.name).key(&file.key);
            let request = request
                .expected_bucket_owner(&self.account.id)
                .checksum_sha256(checksum);
            let answer = Box::pin(request.body(ByteStream::from(bytes)).send()).await;
            answer
                .map_err(failed("s3:PutObject"))
                .with_context(|| format!("could not upload {}", file.name))?;
        }
        Ok(())
    }

    async fn create(&self) -> Result<(), CallError> {
        note(format!("Creating the bucket {}", self.name));
        let region = self.account.target.region.as_str();
        // That region refuses its own name as a location, and every other one requires it.
        let location = (region != "us-east-1").then(|| {
            CreateBucketConfiguration::builder()
                .location_constraint(BucketLocationConstraint::from(region))
                .build()
        });
        let request = self.s3.create_bucket().bucket(self.name);
        let answer = request.set_create_bucket_configuration(location).send().await;
        // Another run may have been quicker.
        if let Err(error) = answer.map_err(failed("s3:CreateBucket"))
            && error.code != "BucketAlreadyOwnedByYou"
        {
            return Err(error);
        }
        let private = PublicAccessBlockConfiguration::builder()
            .block_public_acls(true)
            .block_public_policy(true)
            .ignore_public_acls(true)
            .restrict_public_buckets(true)
            .build();
        let request = self.s3.put_public_access_block().bucket(self.name);
        let request = request.expected_bucket_owner(&self.account.id);
        let answer = request.public_access_block_configuration(private).send().await;
        match answer.map_err(failed("s3:PutBucketPublicAccessBlock")) {
            // Organizations deny this call to keep S3's own default, which is the same block.
            Err(error) if !error.is_denied() => Err(error),
            _ => Ok(()),
        }
    }

    /// An object that another tool uploaded has no checksum. Its key is its hash, so then its size must do.
    async fn has(&self, key: &str, checksum: &str, size: usize) -> Result<bool, CallError> {
        let request = self.s3.head_object().bucket(self.name).key(key);
        let request = request.expected_bucket_owner(&self.account.id);
        let answer = request.checksum_mode(ChecksumMode::Enabled).send().await;
        match answer.map_err(failed("s3:GetObject")) {
            Ok(object) => Ok(object.content_length() == i64::try_from(size).ok()
                && object.checksum_sha256().is_none_or(|own| own == checksum)),
            Err(error) if error.status == NOT_FOUND => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Deletes every object, and returns how many there were. The bucket must have no versions.
    pub(super) async fn empty(&self) -> Result<usize, CallError> {
        let request = self.s3.list_objects_v2().bucket(self.name);
        let pages = request.expected_bucket_owner(&self.account.id).into_paginator().send();
        let pages = match pages.try_collect().await.map_err(failed("s3:ListBucket")) {
            Err(error) if error.status == NOT_FOUND => return Ok(0),
            pages => pages?,
        };
        let mut count = 0;
        for page in &pages {
            for object in page.contents() {
                let request = self.s3.delete_object().bucket(self.name).set_key(object.key.clone());
                let request = request.expected_bucket_owner(&self.account.id);
                request.send().await.map_err(failed("s3:DeleteObject"))?;
                count += 1;
            }
        }
        Ok(count)
    }
}
