//! Makes a library that goes into users' jobs load under any glibc.

/// Takes the symbol versions out of a 64-bit little-endian ELF library, and makes what it imports weak.
///
/// The loader would otherwise refuse to start a program under an older glibc, as in a container. The library calls only
/// old functions. The newer ones are there for parts of `std` that it never reaches. Nor does it keep its need for glibc's
/// loader or for `libgcc_s`: a process has the first or has no use for it, and `unwinder.rs` finds the second.
pub fn for_any_glibc(mut elf: Vec<u8>) -> Vec<u8> {
    const SHT_DYNAMIC: usize = 6;
    const SHT_DYNSYM: usize = 11;
    const STB_WEAK: u8 = 2;
    const DT_NEEDED: usize = 1;
    /// `DT_VERSYM`, `DT_VERNEED` and `DT_VERNEEDNUM`.
    const VERSION_TAGS: [usize; 3] = [0x6fff_fff0, 0x6fff_fffe, 0x6fff_ffff];
    /// The loader ignores it.
    const DT_CHECKSUM: u64 = 0x6fff_fdf8;
    let original = elf.clone();
    let number = |at: usize, width: usize| {
        original[at..at + width].iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte))
    };
    let section = |index: usize| number(0x28, 8) + index * number(0x3a, 2);
    for header in (0..number(0x3c, 2)).map(section) {
        let (start, size) = (number(header + 0x18, 8), number(header + 0x20, 8));
        match number(header + 4, 4) {
            SHT_DYNSYM => {
                for symbol in (start..start + size).step_by(24).skip(1).filter(|symbol| number(symbol + 6, 2) == 0) {
                    elf[symbol + 4] = STB_WEAK << 4 | elf[symbol + 4] & 15;
                }
            }
            SHT_DYNAMIC => {
                let names = number(section(number(header + 0x28, 4)) + 0x18, 8);
                let is_needless = |entry: usize| {
                    let name = || &original[names + number(entry + 8, 8)..];
                    number(entry, 8) == DT_NEEDED
                        && (name().starts_with(b"ld-linux") || name().starts_with(b"libgcc_s"))
                };
                let entries = (start..start + size).step_by(16);
                for entry in entries.filter(|&entry| VERSION_TAGS.contains(&number(entry, 8)) || is_needless(entry)) {
                    elf[entry..entry + 8].copy_from_slice(&DT_CHECKSUM.to_le_bytes());
                }
            }
            _ => {}
        }
    }
    elf
}
