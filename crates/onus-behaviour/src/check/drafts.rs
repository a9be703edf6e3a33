//! Reads what `onus check` was given into claims that are not yet in the ledger.

use std::path::PathBuf;

use onus_binary::Platform;
use onus_core::evidence::Evidence;
use onus_core::unknown::Unknown;
use onus_core::{Code, Result};
use onus_ledger::{Authorization, Ledger};

use super::{ExportOf, Request};
use crate::claim::{Expectation, Prediction, Wording};
use crate::prototype::Declaration;
use crate::read::decompiled;
use crate::read::export::{Faithful, Reader};
use crate::read::file::{ClaimsFile, Read, Written};
use crate::target::Target;
use crate::target::function::Function;

/// A claim that has been read, and is not yet in the ledger.
pub struct Draft {
    pub place_in_file: String,
    pub wording: Wording,
    pub prediction: Prediction,
    pub function: Function,
    pub stated_prototype: Option<String>,
    pub other: Option<Target>,
    /// The decompiler's output that is its model.
    pub decompiled: Option<Evidence>,
}

pub struct Drafts {
    pub target: Target,
    /// What runs in the target's place.
    pub source: Option<PathBuf>,
    pub drafts: Vec<Draft>,
    pub blobs: Vec<Vec<u8>>,
    pub questions: Vec<Unknown>,
    pub stated: Authorization,
    /// Its claims were made by onus, one for each function.
    pub is_export: bool,
}

impl Draft {
    fn of_faithful(
        Faithful {
            place_in_file,
            wording,
            function,
            expects,
        }: Faithful,
        decompiled: Option<Evidence>,
    ) -> Self {
        let prediction = Prediction {
            place: function.place.clone(),
            prototype: Declaration(function.prototype.clone()),
            expects,
        };
        Self {
            place_in_file,
            wording,
            prediction,
            function,
            stated_prototype: None,
            other: None,
            decompiled,
        }
    }
}

impl Drafts {
    pub fn read(ledger: &Ledger, request: &Request<'_>) -> Result<Self> {
        if let Some(export) = &request.export {
            return Self::of_export(request, export);
        }
        let mut blobs = Vec::new();
        // With a source, the claim is about names and types that only a claims file can give.
        if let (Some(id), None) = (decompiled::named_by(request.claims), &request.source)
            && let Some((target, claim, record)) = decompiled::faithful(ledger, id, &mut blobs)?
        {
            return Ok(Self::of_functions(
                request,
                target,
                vec![Draft::of_faithful(claim, Some(record))],
                blobs,
            ));
        }
        Self::of_file(ledger, request)
    }

    fn of_functions(
        request: &Request<'_>,
        target: Target,
        drafts: Vec<Draft>,
        blobs: Vec<Vec<u8>>,
    ) -> Self {
        let stated = Authorization {
            text: request.authorization.clone(),
            build_command: None,
        };
        Self {
            target,
            source: None,
            drafts,
            blobs,
            questions: Vec::new(),
            stated,
            is_export: true,
        }
    }

    fn of_export(request: &Request<'_>, export: &ExportOf<'_>) -> Result<Self> {
        let target = Target::open(&onus_binary::locate("".as_ref(), export.target), None)?;
        let reader = Reader {
            target: &target,
            path: request.claims,
            image_base: request.image_base,
            sandbox: request.sandbox,
            wanted: export.functions,
        };
        let mut blobs = Vec::new();
        let drafts = reader
            .read(export.origin, &mut blobs)?
            .into_iter()
            .map(|claim| Draft::of_faithful(claim, None))
            .collect();
        Ok(Self::of_functions(request, target, drafts, blobs))
    }

    fn of_file(ledger: &Ledger, request: &Request<'_>) -> Result<Self> {
        let file = ClaimsFile::read(ledger, request.claims)?;
        let mut target = Target::open(&file.target(), file.arch)
            .map_err(|error| error.at(request.claims.display()))?;
        let source = request.source.clone().or_else(|| file.source());
        if source.is_some() {
            // It is the source that runs, built for this machine.
            target.platform = Platform::NATIVE;
        }
        let stated = Authorization {
            text: file
                .authorization
                .clone()
                .or_else(|| request.authorization.clone()),
            build_command: file.build.clone(),
        };
        let questions = file
            .questions
            .iter()
            .map(|question| question.draft(target.subject().sha256()))
            .collect();
        let mut read = Self {
            target,
            source,
            drafts: Vec::new(),
            blobs: Vec::new(),
            questions,
            stated,
            is_export: false,
        };
        for written in &file.claims {
            let draft = read.draft(
                ledger,
                &file,
                written,
                request.image_base.or(file.image_base),
            );
            read.drafts
                .push(draft.map_err(|error| error.at(file.place_of(written)))?);
        }
        for question in &read.questions {
            question
                .clone()
                .open(None)
                .revision
                .check()
                .map_err(|error| error.at("a question").at(request.claims.display()))?;
        }
        Ok(read)
    }

    fn draft(
        &mut self,
        ledger: &Ledger,
        file: &ClaimsFile,
        written: &toml::Spanned<Written>,
        image_base: Option<u64>,
    ) -> Result<Draft> {
        let claim = written.get_ref();
        let name = claim.function()?;
        let place = self
            .target
            .place(&name, image_base, self.source.is_some())?;
        let read = file.read_claim(
            ledger,
            claim,
            &self.target,
            place.clone(),
            image_base,
            &mut self.blobs,
        );
        // One claims file serves builds for several platforms, so what only this one rules out stops no other claim.
        let is_foreign = !self.target.platform.is_native() || claim.same_as.is_some();
        let Read {
            function,
            expects,
            other,
        } = match read {
            Err(error)
                if is_foreign
                    && [Code::OutOfRange, Code::OtherConvention].contains(&error.code) =>
            {
                Read {
                    function: self
                        .target
                        .function(&name, place.clone(), claim.prototype.as_deref())
                        .unwrap_or_else(|_| Function::typed_elsewhere(&name, place.clone())),
                    expects: Expectation::Unfit {
                        why: onus_core::text::join(
                            [error.message].into_iter().chain(error.hint),
                            "; ",
                        ),
                    },
                    other: None,
                }
            }
            read => read?,
        };
        Ok(Draft {
            place_in_file: file.place_of(written),
            wording: Wording {
                claim: claim.id.clone(),
                text: claim.text.trim().to_owned(),
                function: name,
            },
            prediction: Prediction {
                place,
                prototype: Declaration(function.prototype.clone()),
                expects,
            },
            function,
            stated_prototype: claim.prototype.clone(),
            other,
            decompiled: claim
                .model_record()
                .map(|id| ledger.find_record(id).map(|held| held.record))
                .transpose()?,
        })
    }
}
