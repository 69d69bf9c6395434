//! The parts of the report that are for embedders and rerankers.

use serde_json::Value;

use super::{EvalReport, Sheet, insert_estimate, with_error};
use crate::base::text::{plural, size};
use crate::eval::PooledComparison;
use crate::forward::pooled::Agreement;

impl EvalReport<'_> {
    pub(super) fn pooled_json(&self, &PooledComparison { file, text, agreement }: &PooledComparison) -> Value {
        let mut object = self.file_json(file, text);
        match agreement {
            Agreement::Embeddings { cosine, cosine_min } => {
                insert_estimate(&mut object, "cosine", cosine);
                object["cosine_min"] = cosine_min.into();
            }
            Agreement::Scores { score_error, rank_correlation } => {
                insert_estimate(&mut object, "score_error", score_error);
                object["rank_correlation"] = rank_correlation.into();
            }
        }
        object
    }

    pub(super) fn pooled_sheet(&self, index: usize) -> Sheet {
        let (text, results) = (&self.evaluation.texts[index], &self.evaluation.pooled_results);
        let (unit, headings) = match results[0].agreement {
            Agreement::Embeddings { .. } => ("passage", &["file", ">size", ">1 - cosine", ">least cosine"]),
            Agreement::Scores { .. } => ("pair", &["file", ">size", ">score error", ">rank correlation"]),
        };
        let row = |&PooledComparison { file, agreement, .. }: &PooledComparison| {
            let (Agreement::Embeddings { cosine_min: last, .. } | Agreement::Scores { rank_correlation: last, .. }) =
                agreement;
            vec![
                self.file_name(file),
                size(self.evaluation.files[file].bytes),
                with_error(agreement.error()),
                format!("{last:.5}"),
            ]
        };
        Sheet {
            title: format!(
                "On {} ({} of {} tokens)",
                self.text_name(index),
                plural(text.chunks, unit),
                text.chunk_tokens
            ),
            headings,
            rows: results.iter().filter(|result| result.text == index).map(row).collect(),
        }
    }
}
