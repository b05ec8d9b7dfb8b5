//! PCI addresses.

/// As cc-metric-collector writes an address, `00000000:4F:00.0`, from any other way to write it.
pub fn canonical(address: &str) -> Option<String> {
    let (rest, function) = address.trim().split_once('.')?;
    let hex = |part: &str| u32::from_str_radix(part, 16).ok();
    let (domain, bus, device) = match rest.split(':').collect::<Vec<_>>()[..] {
        [domain, bus, device] if domain.len() >= 4 => (hex(domain)?, bus, device),
        [bus, device] => (0, bus, device),
        _ => return None,
    };
    if bus.len() != 2 || device.len() != 2 || function.len() != 1 {
        return None;
    }
    Some(format!(
        "{domain:08X}:{:02X}:{:02X}.{:X}",
        hex(bus)?,
        hex(device)?,
        hex(function)?
    ))
}

#[cfg(test)]
mod tests {
    use super::canonical;

    #[test]
    fn has_one_spelling() {
        for address in ["00000000:4F:1C.0", "0000:4f:1c.0", "4f:1C.0"] {
            assert_eq!(canonical(address).unwrap(), "00000000:4F:1C.0");
        }
        assert_eq!(
            ["0", "12:30:45.123", "GPU-1", "535.104"].map(canonical),
            [const { None }; 4]
        );
    }
}
