//! The code of docs/layers.md.

#[test]
fn the_tutorial_runs_and_is_this_code() -> Result<(), Box<dyn std::error::Error>> {
    let blocks = include_str!("../../../docs/layers.md")
        .split("```rust\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    let squeezed = |code: &str| code.replace([' ', '\n', ','], "");
    let found = blocks.map(|block| squeezed(include_str!("tutorial.rs")).contains(&squeezed(block)));
    assert_eq!(found.collect::<Vec<_>>(), [true; 3]);
    tutorial()
}

#[allow(unused_variables, reason = "the tutorial names what a pass gives")]
fn tutorial() -> Result<(), Box<dyn std::error::Error>> {
    use tilewright::{DType, Device};
    use tilewright_nn::{Context, Layer, Module, Options, TransformerLayer};

    let device = Device::best()?;
    let context = Context::new(&device)?;
    let layer = TransformerLayer::new(&context, 128, 512, 2, Options::new())?;

    let x = device.random(DType::BF16, [2, 16, 128], 1)?.typed()?;
    let dy = device.random(DType::BF16, [2, 16, 128], 2)?.typed()?;
    let (y, saved) = layer.forward(&context, &x)?;
    let dx = layer.backward(&context, saved, &dy)?;
    for (name, parameter) in layer.parameters() {
        println!("{name}: {:?}", parameter.gradient().unwrap().shape());
    }

    layer.set_recipe(&context, Some("delayed".parse()?))?;
    layer.clear_gradients();
    let (y, saved) = layer.forward(&context, &x)?;
    let dx = layer.backward(&context, saved, &dy)?;
    layer.update_scales(&context)?;

    use tilewright_nn::{AdamW, Checkpoint, Gpt, GptShape, Tokens, cross_entropy};

    let shape = GptShape {
        vocabulary: 4,
        positions: 4,
        hidden_size: 64,
        ffn_hidden_size: 64,
        num_attention_heads: 1,
        num_layers: 1,
    };
    let (model, mut optimizer) = (Gpt::new(&context, shape, Options::new())?, AdamW::new(0.003));
    model.set_recipe(&context, Some("delayed".parse()?))?;

    let (inputs, targets) =
        (Tokens::new(&device, &[0, 1, 2, 3], [1, 4])?, Tokens::new(&device, &[1, 2, 3, 0], [1, 4])?);
    for _ in 0..10 {
        let (logits, saved) = model.forward(&context, &inputs)?;
        let loss = cross_entropy(&context, &logits, &targets)?;
        model.backward(&context, saved, &loss.gradient)?;
        optimizer.step(&context, &model)?;
        println!("loss {:.3}", loss.mean()?);
    }
    assert_eq!(model.generate(&context, &Tokens::new(&device, &[0], [1, 1])?, 3)?, [[1, 2, 3]]);

    let path = std::env::temp_dir().join("counting.safetensors");
    Checkpoint::of(&model, Some(&optimizer))?.save(&path)?;
    Checkpoint::open(&path)?.restore(&model, &mut optimizer)?;

    Ok(std::fs::remove_file(path)?)
}
