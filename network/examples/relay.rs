//! `holdfast relay` alone, for the tests of crates that the `holdfast` command depends on.
//!
//! `relay relay [--first-uid N] -- RULE...`

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let options: Vec<_> = arguments.by_ref().take_while(|word| word != "--").collect();
    let first_uid = options.get(2).map(|number| number.parse()).transpose()?;
    let rules = arguments.map(|rule| rule.parse()).collect::<Result<_, _>>()?;
    Ok(holdfast_network::relay(rules, first_uid)?)
}
