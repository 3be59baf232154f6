//! The addresses that neither `public` nor a name opens.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

/// What an address is, in words that follow "it is".
pub(crate) type Kind = &'static str;

const HOST: Kind = "the worker's own address";
const METADATA: Kind = "a cloud's metadata address";
const PRIVATE: Kind = "a private address";
const RESERVED: Kind = "a reserved address";

/// The narrowest come first. The three ranges for documentation count as ordinary addresses.
const BLOCKS: [(Ipv4Net, Kind); 20] = [
    // Linux takes this to mean itself.
    (block([0, 0, 0, 0], 32), HOST),
    // Most clouds; ECS; EKS; Tencent; Alibaba; Azure, whose address is a public one; Oracle.
    (block([169, 254, 169, 254], 32), METADATA),
    (block([169, 254, 170, 2], 32), METADATA),
    (block([169, 254, 170, 23], 32), METADATA),
    (block([169, 254, 0, 23], 32), METADATA),
    (block([100, 100, 100, 200], 32), METADATA),
    (block([168, 63, 129, 16], 32), METADATA),
    (block([192, 0, 0, 192], 32), METADATA),
    (block([10, 0, 0, 0], 8), PRIVATE),
    (block([172, 16, 0, 0], 12), PRIVATE),
    (block([192, 168, 0, 0], 16), PRIVATE),
    (block([100, 64, 0, 0], 10), "a carrier-grade NAT address"),
    (block([169, 254, 0, 0], 16), "a link-local address"),
    (block([127, 0, 0, 0], 8), HOST),
    (block([224, 0, 0, 0], 4), "a multicast address"),
    (block([0, 0, 0, 0], 8), RESERVED),
    // Every sandbox's own link lies in here.
    (block([192, 0, 0, 0], 24), RESERVED),
    (block([192, 88, 99, 0], 24), RESERVED),
    (block([198, 18, 0, 0], 15), RESERVED),
    (block([240, 0, 0, 0], 4), RESERVED),
];

const fn block([a, b, c, d]: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

/// Why an address is closed, and how it is opened.
#[derive(Clone, Copy)]
pub(crate) struct Closed {
    pub(crate) kind: Kind,
    /// Only a rule that lies within this was written with such an address in mind.
    pub(crate) widest_rule: Ipv4Net,
}

/// Looks `address` up, on a machine whose own addresses are `host`.
pub(crate) fn closed(address: Ipv4Addr, host: &[Ipv4Net]) -> Option<Closed> {
    let mut blocks = host.iter().map(|&own| (own, HOST)).chain(BLOCKS);
    let (block, kind) = blocks.find(|(block, _)| block.contains(&address))?;
    Some(Closed { kind, widest_rule: if kind == HOST { address.into() } else { block } })
}
