//! Whether a node takes an image. The hub's word counts for nothing here: the signature vouches for every fact.

use waveguide_api::resources::PrepareOrder;
use waveguide_api::version;
use waveguide_image::{Failure, Fault, signature};

use super::settings::Trust;

pub fn vet(order: &PrepareOrder, trust: &Trust, running_version: &str) -> Result<(), Failure> {
    let (file, board) = (&order.file, &trust.board);
    let remedy = |field: &str| match trust.refuses_overrides {
        true => "this node's settings refuse every override".into(),
        false => format!("{field} on the step allows it"),
    };
    // The digest names a file.
    waveguide_api::names::digest(&file.digest).map_err(|why| Fault::BadImage.because(why))?;
    if file.signature.is_empty() && !trust.allows_unsigned {
        return Err(Fault::Unsigned.because("the image has no signature; sign it, or set allowUnsigned on the node"));
    } else if !(file.signature.is_empty() || trust.allows_unsigned && trust.keys.is_empty()) {
        signature::verify(file, &trust.keys)?;
    }
    if !file.boards.is_empty() && !file.boards.contains(board) && (!order.allow_wrong_board || trust.refuses_overrides)
    {
        let own = if board.is_empty() { "its settings name no board".into() } else { format!("this is a {board}") };
        let message = format!("the image is for {}, and {own}; {}", file.boards.join(", "), remedy("allowWrongBoard"));
        return Err(Fault::WrongBoard.because(message));
    } else if version::is_older(&file.version, running_version) && (!order.allow_downgrade || trust.refuses_overrides) {
        let message = format!("{} is older than {running_version}; {}", file.version, remedy("allowDowngrade"));
        return Err(Fault::Downgrade.because(message));
    }
    Ok(())
}

#[test]
fn each_refusal_yields_only_to_its_own_override() {
    use waveguide_api::resources::ImageFile;
    let file =
        ImageFile { digest: "0".repeat(64), version: "1".into(), boards: vec!["x".into()], ..Default::default() };
    let (mut order, mut trust) = (PrepareOrder { file, ..Default::default() }, Trust::default());
    let fault = |order: &PrepareOrder, trust: &Trust| vet(order, trust, "2").err().map(|it| it.fault);
    assert_eq!(fault(&order, &trust), Some(Fault::Unsigned));
    trust.allows_unsigned = true;
    assert_eq!(fault(&order, &trust), Some(Fault::WrongBoard));
    order.allow_wrong_board = true;
    assert_eq!(fault(&order, &trust), Some(Fault::Downgrade));
    order.allow_downgrade = true;
    assert_eq!(fault(&order, &trust), None);
    (trust.refuses_overrides, trust.board) = (true, "x".into());
    assert_eq!(fault(&order, &trust), Some(Fault::Downgrade));
    order.file.digest = "../identity.json".into();
    assert_eq!(fault(&order, &trust), Some(Fault::BadImage));
}
