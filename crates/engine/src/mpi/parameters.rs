//! An MPI's control variables, through its tool interface.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int};
use std::ptr::null_mut;

use collscope_mpi::ffi::{self, Handle, table};

use crate::error::Error;
use crate::wire::Parameter;

/// Those of these names that it has. Ask before `MPI_Init`, which drops those of unused components.
pub fn parameters(names: Vec<String>) -> BTreeMap<String, Parameter> {
    let has_started = !names.is_empty() && start();
    // Without the interface, no name can be said to be unknown.
    let find = |name: String| {
        if has_started { read(&name) } else { Some(Parameter::default()) }.map(|parameter| (name, parameter))
    };
    names.into_iter().filter_map(find).collect()
}

fn start() -> bool {
    let mut level = 0;
    // SAFETY: the tool interface may start before MPI does, and any number of times.
    unsafe { ffi::PMPI_T_init_thread(table().thread_single, &raw mut level) == 0 }
}

/// Sets a variable that is an `int`, and returns what it was.
pub fn replace_parameter(name: &str, value: i32) -> Result<i32, Error> {
    let (text, mut index, mut count, mut before) = (CString::new(name).unwrap_or_default(), 0, 0, [0_i64; 2]);
    let after = [i64::from(value), 0];
    // SAFETY: the variable is one number, and both arrays have room for one of any width.
    let is_set = unsafe {
        let mut handle = Handle::default();
        start()
            && ffi::PMPI_T_cvar_get_index(text.as_ptr(), &raw mut index) == 0
            && ffi::PMPI_T_cvar_handle_alloc(index, null_mut(), &raw mut handle, &raw mut count) == 0
            && count == 1
            && ffi::PMPI_T_cvar_read(handle, before.as_mut_ptr().cast()) == 0
            && ffi::PMPI_T_cvar_write(handle, after.as_ptr().cast()) == 0
    };
    is_set
        .then_some(before[0] as i32)
        .ok_or_else(|| Error::Unavailable(format!("MPI does not let {name} be set to {value}")))
}

fn read(name: &str) -> Option<Parameter> {
    let (name, mut index, mut unused) = (CString::new(name).ok()?, 0, [0; 5]);
    // SAFETY: each pointer is to a value of the type that the call writes, or is null with a length of 0.
    unsafe {
        (ffi::PMPI_T_cvar_get_index(name.as_ptr(), &raw mut index) == 0).then_some(())?;
        let (mut datatype, mut list) = (Handle::default(), Handle::default());
        let [name_length, verbosity, text_length, binding, scope] = unused.each_mut().map(std::ptr::from_mut);
        ffi::PMPI_T_cvar_get_info(
            index,
            null_mut(),
            name_length,
            verbosity,
            &raw mut datatype,
            &raw mut list,
            null_mut(),
            text_length,
            binding,
            scope,
        );
        let (mut value, mut handle, mut count) = (None, Handle::default(), 0);
        if ffi::PMPI_T_cvar_handle_alloc(index, null_mut(), &raw mut handle, &raw mut count) == 0 && count == 1 {
            // Numbers and booleans of any width fit, and all supported processors are little-endian.
            let mut word = [0_i64; 2];
            value = (ffi::PMPI_T_cvar_read(handle, word.as_mut_ptr().cast()) == 0).then_some(word[0] as i32);
        }
        let mut items: c_int = 0;
        if list != Handle::default() {
            ffi::PMPI_T_enum_get_info(list, &raw mut items, null_mut(), &mut 0);
        }
        let choice = |item| {
            let (mut number, mut text, mut length) = (0, [0_u8; 256], 255);
            ffi::PMPI_T_enum_get_item(list, item, &raw mut number, text.as_mut_ptr().cast(), &raw mut length);
            Some((number, CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy().into_owned()))
        };
        Some(Parameter { value, choices: (0..items).filter_map(choice).collect() })
    }
}
