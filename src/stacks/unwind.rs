//! From registers and a copy of a stack to the places in the files that a process has mapped.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use addr2line::gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use framehop::{
    CacheNative, ExplicitModuleSectionInfo, FrameAddress, MayAllocateDuringUnwind, Module, UnwindRegsNative, Unwinder,
    UnwinderNative,
};
use object::{Object, ObjectSection, ObjectSegment, ReadCache, ReadRef};
use procfs_core::FromRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMaps};

use super::code::{Code, Stack};

const MAX_FRAMES: usize = 128;
const TIME_BETWEEN_MAPS: Duration = Duration::from_millis(200);
/// Arm may sign a return address in the bits above these.
const ADDRESS_BITS: u64 = (1 << 48) - 1;
/// In place of a frame pointer that is not known. Unwinding fails where it is needed.
const UNKNOWN: u64 = 8;

/// Where a thread is. `/proc` gives a blocked one's without the last two.
#[derive(Clone, Copy)]
pub struct Registers {
    pub instruction: u64,
    pub stack: u64,
    pub frame: Option<u64>,
    #[cfg_attr(not(target_arch = "aarch64"), expect(dead_code, reason = "only Arm has a link register"))]
    pub link: u64,
}

/// A device and an inode.
type FileId = ((i32, i32), u64);

/// The unwinding tables of the files that have been met, which all of a host's ranks share.
#[derive(Default)]
pub struct Tables {
    files: HashMap<FileId, Option<Arc<Sections>>>,
    cache: CacheNative<MayAllocateDuringUnwind>,
}

/// Copies, because a mapped file that the user rebuilds would kill this process.
struct Sections {
    /// Each segment's place in the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    info: ExplicitModuleSectionInfo<Arc<[u8]>>,
}

/// An executable part of a file.
struct Mapping {
    addresses: Range<u64>,
    offset: u64,
    file: ((i32, i32), u64),
    /// `None` for the vDSO.
    path: Option<std::path::PathBuf>,
    loaded: Option<Loaded>,
}

#[derive(Clone)]
struct Loaded {
    code: Arc<Code>,
    bias: u64,
    sections: Option<Arc<Sections>>,
}

/// One process's memory.
pub struct AddressSpace {
    pid: u32,
    /// Opening it takes more rights than sampling does.
    memory: io::Result<File>,
    mappings: Vec<Mapping>,
    mapped_at: Option<Instant>,
    unwinder: UnwinderNative<Arc<[u8]>, MayAllocateDuringUnwind>,
}

/// A copy of a stack, from this address up.
#[derive(Clone, Copy)]
struct Copied<'a>(u64, &'a [u8]);

impl Copied<'_> {
    fn word(self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.1.get(address.checked_sub(self.0)? as usize..)?.first_chunk()?))
    }
}

impl Sections {
    fn parse<'a>(data: impl ReadRef<'a>) -> Option<Arc<Self>> {
        let object = object::File::parse(data).ok()?;
        let addresses =
            |name| object.section_by_name(name).map(|found| found.address()..found.address() + found.size());
        let bytes = |name| Some(Arc::from(object.section_by_name(name)?.data().ok()?));
        let segments = object.segments().map(|segment| {
            let (offset, length) = segment.file_range();
            (offset..offset + length, segment.address())
        });
        let info = ExplicitModuleSectionInfo {
            text_svma: addresses(".text"),
            got_svma: addresses(".got"),
            eh_frame_svma: addresses(".eh_frame"),
            eh_frame: bytes(".eh_frame"),
            eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
            eh_frame_hdr: bytes(".eh_frame_hdr"),
            ..ExplicitModuleSectionInfo::default()
        };
        Some(Arc::new(Self { segments: segments.collect(), info }))
    }

    fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let info = &self.info;
        let bases = BaseAddresses::default()
            .set_eh_frame(info.eh_frame_svma.as_ref()?.start)
            .set_eh_frame_hdr(info.eh_frame_hdr_svma.as_ref()?.start);
        let header = EhFrameHdr::new(info.eh_frame_hdr.as_ref()?, LittleEndian).parse(&bases, 8).ok()?;
        let entries = EhFrame::new(info.eh_frame.as_ref()?, LittleEndian);
        let entry = header.table()?.fde_for_address(&entries, &bases, address, EhFrame::cie_from_offset).ok()?;
        Some(entry.initial_address()..entry.end_address())
    }
}

impl Registers {
    fn for_unwinding(self) -> UnwindRegsNative {
        let frame = self.frame.unwrap_or(UNKNOWN);
        #[cfg(target_arch = "aarch64")]
        return UnwindRegsNative::new_with_ptr_auth_mask(
            framehop::aarch64::PtrAuthMask(ADDRESS_BITS),
            self.link,
            self.stack,
            frame,
        );
        #[cfg(not(target_arch = "aarch64"))]
        UnwindRegsNative::new(self.instruction, self.stack, frame)
    }
}

impl AddressSpace {
    pub fn of(pid: u32) -> Self {
        let memory = File::open(format!("/proc/{pid}/mem"));
        Self { pid, memory, mappings: Vec::new(), mapped_at: None, unwinder: UnwinderNative::new() }
    }

    pub fn is_readable(&self) -> bool {
        self.memory.is_ok()
    }

    /// As much of it as is mapped.
    pub fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let read = self.memory.as_ref().ok().and_then(|memory| memory.read_at(&mut bytes, address).ok());
        bytes.truncate(read.unwrap_or(0));
        bytes
    }

    fn read_mappings(&mut self) {
        self.mapped_at = Some(Instant::now());
        let maps = MemoryMaps::from_file(format!("/proc/{}/maps", self.pid)).into_iter().flatten();
        for map in maps.filter(|map| map.perms.contains(MMPermissions::EXECUTE)) {
            let path = match map.pathname {
                MMapPath::Path(path) => Some(path),
                MMapPath::Vdso => None,
                _ => continue,
            };
            if let Err(place) = self.mappings.binary_search_by_key(&map.address.0, |known| known.addresses.start) {
                let addresses = map.address.0..map.address.1;
                self.mappings.insert(
                    place,
                    Mapping { addresses, offset: map.offset, file: (map.dev, map.inode), path, loaded: None },
                );
            }
        }
    }

    fn mapping_at(&self, address: u64) -> Option<usize> {
        let index = self.mappings.partition_point(|mapping| mapping.addresses.start <= address).checked_sub(1)?;
        self.mappings[index].addresses.contains(&address).then_some(index)
    }

    /// A file's tables are read when a stack first has a frame in it.
    fn load(&mut self, address: u64, tables: &mut Tables) -> Option<Loaded> {
        if self.mapping_at(address).is_none() && self.mapped_at.is_none_or(|at| at.elapsed() > TIME_BETWEEN_MAPS) {
            self.read_mappings();
        }
        let index = self.mapping_at(address)?;
        let Mapping { addresses, offset, file, path, loaded } = &self.mappings[index];
        if loaded.is_some() {
            return loaded.clone();
        }
        let parse = || match path {
            // The process may be in a container.
            Some(path) => {
                Sections::parse(&ReadCache::new(File::open(format!("/proc/{}/root{}", self.pid, path.display())).ok()?))
            }
            None => Sections::parse(&self.read(addresses.start, (addresses.end - addresses.start) as usize)[..]),
        };
        let sections = tables.files.entry(*file).or_insert_with(parse).clone();
        let end = offset + (addresses.end - addresses.start);
        // A page can hold the end of one segment and the start of the next, so the one with most of the mapping counts.
        let overlap = |(place, _): &&(Range<u64>, u64)| place.end.min(end).saturating_sub(place.start.max(*offset));
        let segment = sections.as_ref().and_then(|sections| sections.segments.iter().max_by_key(overlap));
        let bias = (addresses.start - offset)
            .wrapping_sub(segment.map_or(0, |(place, address)| address.wrapping_sub(place.start)));
        if let Some(sections) = &sections {
            self.unwinder.add_module(Module::new(String::new(), addresses.clone(), bias, sections.info.clone()));
        }
        let code = Arc::new(Code::file(path.as_ref().map_or("[vdso]".into(), |path| path.as_os_str().into())));
        self.mappings[index].loaded = Some(Loaded { code, bias, sections });
        self.mappings[index].loaded.clone()
    }

    /// `stack` begins at the stack pointer.
    pub fn unwind(&mut self, registers: Registers, stack: &[u8], tables: &mut Tables) -> Stack {
        let (stack, first) =
            (Copied(registers.stack, stack), FrameAddress::from_instruction_pointer(registers.instruction));
        let (mut addresses, stuck_at) = self.walk(first, registers.for_unwinding(), stack, tables);
        if let Some(stack_pointer) = stuck_at.filter(|_| registers.frame.is_none()) {
            let rest = addresses.last().and_then(|&last| self.search(last, stack_pointer, stack, tables));
            addresses.extend(rest.into_iter().flatten());
        }
        let place = |address| self.load(address, tables).map(|loaded| (loaded.code, address.wrapping_sub(loaded.bias)));
        addresses.into_iter().filter_map(place).collect()
    }

    /// Returns the frames' addresses and, if it failed before the outermost, the last one's stack pointer.
    fn walk(
        &mut self,
        first: FrameAddress,
        mut registers: UnwindRegsNative,
        stack: Copied,
        tables: &mut Tables,
    ) -> (Vec<u64>, Option<u64>) {
        let (mut addresses, mut frame) = (Vec::new(), Some(first));
        while let Some(current) = frame.filter(|_| addresses.len() < MAX_FRAMES) {
            let stack_pointer = registers.sp();
            if self.load(current.address_for_lookup(), tables).is_none() && !addresses.is_empty() {
                return (addresses, Some(stack_pointer));
            }
            addresses.push(current.address_for_lookup());
            let mut read = |address| stack.word(address).ok_or(());
            match self.unwinder.unwind_frame(current, &mut registers, &mut tables.cache, &mut read) {
                Ok(caller) => frame = caller.and_then(FrameAddress::from_return_address),
                Err(_) => return (addresses, Some(stack_pointer)),
            }
        }
        (addresses, None)
    }

    /// The callers of a function that needs its frame pointer, where that is not known. The pointer points to the caller's,
    /// with the return address above it. The stack also has such pairs from calls that have long returned.
    fn search(&mut self, address: u64, stack_pointer: u64, stack: Copied, tables: &mut Tables) -> Option<Vec<u64>> {
        let Loaded { bias, sections, .. } = self.load(address, tables)?;
        let function = sections?.function_around(address.wrapping_sub(bias))?;
        let function = function.start.wrapping_add(bias)..function.end.wrapping_add(bias);
        (stack_pointer..stack.0 + stack.1.len() as u64).step_by(8).find_map(|place| {
            let (frame, link) = (stack.word(place)?, stack.word(place + 8)? & ADDRESS_BITS);
            self.mapping_at(link)?;
            let target = self.direct_target(link);
            if target.is_some_and(|target| target != function.start) {
                return None;
            }
            let registers = Registers { instruction: link, stack: place + 16, frame: Some(frame), link };
            let (callers, stuck_at) =
                self.walk(FrameAddress::from_return_address(link)?, registers.for_unwinding(), stack, tables);
            let is_stale = callers.iter().any(|caller| function.contains(caller));
            (target.is_some() || (stuck_at.is_none() && callers.len() > 1 && !is_stale)).then_some(callers)
        })
    }

    /// The function that the call before this return address names. `None` for a call through a pointer or the PLT.
    fn direct_target(&self, return_address: u64) -> Option<u64> {
        let code = self.read(return_address - 5, 5);
        let word = i32::from_le_bytes(*code.last_chunk()?);
        if cfg!(target_arch = "aarch64") {
            let target = (word as u32 >> 26 == 0x25)
                .then(|| (return_address - 4).wrapping_add_signed((word << 6 >> 4).into()))?;
            // A PLT entry begins with `adrp x16`.
            let first = u32::from_le_bytes(*self.read(target, 4).first_chunk()?);
            return (first & 0x9f00_001f != 0x9000_0010).then_some(target);
        }
        let target = (code[0] == 0xe8).then(|| return_address.wrapping_add_signed(word.into()))?;
        // A PLT entry is an indirect jump, perhaps after `endbr64` and `bnd`.
        (!self.read(target, 7).windows(2).any(|pair| pair == [0xff, 0x25])).then_some(target)
    }
}
