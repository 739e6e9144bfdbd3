//! Flash attention, causal or not.

tilewright_dsl::attention! {
    /// Softmax attention with no score function.
    pub Attention {
        inputs: [bf16],
        heads: [64, 128, 256],
        arguments: [is_causal: bool],
        mask: |at| 0..if is_causal { at.query + 1 } else { at.keys },
        reference: |score, at| (!is_causal || at.key <= at.query).then_some(score),
    }
}
