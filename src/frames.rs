//! Stack frames with their names, and which of them a person wants to see.

use std::fmt;

use crate::text::printable;

const LONGEST_FUNCTION: usize = 120;

/// The files of the system, the runtimes, the communication libraries and the maths libraries begin like this.
const LIBRARIES: &str = "[vdso] ld-linux ld-2. libc. libc- libm. libm- libmvec libpthread libdl librt libstdc++ libc++ libgcc_s \
    libgfortran libifcore libintlc libgomp libomp libiomp libcollscope-watch libmpi. libmpi_ libmpi- libmpifort libmpich libmpicxx \
    libopen-pal libopen-rte libmca_ mca_ libucp libuct libucs libucm libucc libfabric libpmi libevent libhwloc libpsm libibverbs \
    libnccl. librccl. libcuda libamdhip libhsa libtorch libc10 libpython python MPI. \
    libblas libopenblas liblapack libmkl libblis libfftw";
const PYTHON_PACKAGES: [&str; 4] = ["torch/", "mpi4py/", "numpy/", "torchelastic/"];

/// A function whose name has a word of the first list, and only words of the two, just passes a call on to MPI.
const COMMUNICATES: &str = "mpi mpiu mp reduce allreduce ireduce bcast broadcast gather allgather scatter alltoall barrier send isend \
    recv irecv receive sendrecv wait waitall sum gsum gmax gmin gaverage sumd sumf sumi global";
const QUALIFIES: &str = "all any my do g gmx par parallel comm communicator base private internal impl wrapper helper min max mag prod \
    sqr cmpt average combine return list map request requests real complex int integer double float logical char scalar vector";

/// One function on a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: Option<String>,
    /// `cg.c:41`, or without debug information `libcg.so+0x1a2b`.
    pub place: String,
    /// The name of its executable or library. Empty for Python.
    pub module: String,
    /// Whether it is the code of the system or of a common library, and not the program's.
    pub is_library: bool,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn is_library_file(path: &str) -> bool {
    LIBRARIES.split_whitespace().any(|start| file_name(path).starts_with(start))
}

impl Frame {
    /// `function` is demangled.
    pub fn native(module: &str, address: u64, function: Option<&str>, line: Option<(&str, u32)>) -> Self {
        let (module, function) = (printable(file_name(module)), function.map(short_name));
        let is_of_a_header = line.is_some_and(|(file, _)| file.contains("/include/c++/") || file.contains("/bits/"));
        let is_runtime = function.as_ref().is_some_and(|name| name == "_start" || name.starts_with("std::"));
        Self {
            place: line.map_or(format!("{module}+{address:#x}"), |(file, line)| {
                format!("{}:{line}", printable(file_name(file)))
            }),
            is_library: is_library_file(&module) || is_of_a_header || is_runtime,
            function,
            module,
        }
    }

    /// `file` may be a whole path, or begin with its package, as PyTorch's profiler writes it.
    pub fn python(function: &str, file: &str, line: u64) -> Self {
        let in_package = file.rsplit_once("-packages/").map(|(_, rest)| rest);
        let is_standard = in_package.is_none() && file.contains("/lib/python3");
        let is_generated = file.starts_with('<') && !["<string>", "<stdin>"].contains(&file);
        let is_common = PYTHON_PACKAGES.iter().any(|package| in_package.unwrap_or(file).starts_with(package));
        Self {
            function: Some(printable(function).chars().take(LONGEST_FUNCTION).collect()),
            place: format!("{}:{line}", printable(file_name(file))),
            module: String::new(),
            is_library: is_standard || is_generated || is_common,
        }
    }

    pub fn is_python(&self) -> bool {
        self.module.is_empty()
    }

    /// Whether it has a name, and that is not a Python decorator's.
    pub fn is_telling(&self) -> bool {
        self.function.as_ref().is_some_and(|name| !name.contains("<locals>") && name != "wrapper")
    }

    /// A library's function has several names, and its file may give any of them.
    pub fn plain_name(&self) -> Option<&str> {
        let name = self.function.as_deref()?;
        let name = if self.is_python() {
            name
        } else {
            name.trim_start_matches("__libc_").trim_start_matches("_IO_").trim_start_matches("__")
        };
        let of_mpi = Some(name.trim_start_matches('P')).filter(|rest| rest.starts_with("MPI_"));
        Some(of_mpi.map_or(name, |name| name.trim_end_matches("_f08").trim_end_matches("_f")))
    }

    /// Its name, if it is a library's function in which a rank waits for others.
    pub fn as_communication(&self) -> Option<&str> {
        let name = self.plain_name().filter(|_| self.is_library && !self.is_python())?;
        // Fortran's bindings have names in one case, and call the C function.
        let is_of_mpi = name.starts_with("MPI_") && name.contains(char::is_lowercase) && !name.starts_with("MPI_Wtime");
        let is_of_pytorch = name.ends_with("Work::wait") || name.ends_with("finalize_backward");
        (is_of_mpi || is_of_pytorch || name.starts_with("nccl")).then_some(name)
    }

    /// The same for all lines of one function.
    pub fn function_or_module(&self) -> &str {
        self.function.as_deref().unwrap_or(&self.module)
    }

    /// Such as `Foam::reduce`, `mp_sum_rv` or `boost::mpi::all_reduce`.
    fn is_wrapper(&self) -> bool {
        let Some(function) = &self.function else { return false };
        let (scope, name) = function.rsplit_once("::").unwrap_or(("", function));
        let words = words_of(name);
        let is_in = |list: &str, word: &str| list.split_whitespace().any(|known| known == word);
        // Fortran's generic interfaces end in a few letters for the type and rank.
        let is_type_code = |index: usize| index > 0 && words[index].len() <= 2;
        scope.contains("Pstream")
            || scope.split("::").any(|part| ["mp", "mpi", "MPI", "message_passing"].contains(&part))
            || words.iter().any(|word| is_in(COMMUNICATES, word))
                && (0..words.len()).all(|index| {
                    is_in(COMMUNICATES, &words[index]) || is_in(QUALIFIES, &words[index]) || is_type_code(index)
                })
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.function {
            Some(function) => write!(f, "{function} ({})", self.place),
            None => f.write_str(&self.place),
        }
    }
}

/// `gSumProd` as `g`, `sum` and `prod`.
fn words_of(name: &str) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for symbol in name.chars() {
        if symbol.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if symbol.is_alphabetic() { symbol.to_ascii_lowercase() } else { ' ' });
        previous = symbol;
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// `void Grid<double>::solve(double const*, int) const` as `Grid::solve`, and gfortran's `__grid_MOD_solve` too.
pub fn short_name(function: &str) -> String {
    if let Some((module, name)) = function.strip_prefix("__").and_then(|rest| rest.split_once("_MOD_")) {
        return printable(&format!("{module}::{name}"));
    }
    let function = function.replace("(anonymous namespace)::", "");
    let (mut name, mut depth) = (String::new(), 0_usize);
    for symbol in function.chars() {
        let in_operator =
            name.trim_end_matches(|symbol: char| symbol.is_ascii_punctuation() && symbol != ':').ends_with("operator");
        match symbol {
            '(' if depth == 0 && !name.ends_with("operator") => break,
            '<' if depth > 0 || !in_operator => depth += 1,
            '>' if depth > 0 => depth -= 1,
            // What came before was the return type.
            ' ' if depth == 0 && !in_operator => name.clear(),
            ' ' => {}
            _ if depth == 0 => name.push(symbol),
            _ => {}
        }
    }
    printable(if name.is_empty() { &function } else { &name }).chars().take(LONGEST_FUNCTION).collect()
}

/// The index of the innermost frame of the program's own code. One with a name is preferred.
pub fn own_frame(stack: &[&Frame]) -> Option<usize> {
    first_own(stack, |_| true)
}

/// The index of the frame that a call is said to be made at. Wrappers around MPI are passed over.
pub fn call_site(stack: &[&Frame]) -> Option<usize> {
    first_own(stack, |frame| !frame.is_wrapper()).or_else(|| own_frame(stack))
}

fn first_own(stack: &[&Frame], is_wanted: impl Fn(&Frame) -> bool) -> Option<usize> {
    let own = || (0..stack.len()).filter(|&index| !stack[index].is_library && is_wanted(stack[index]));
    // In a stripped executable only main may have a name, which says less than an address.
    let is_telling = |&index: &usize| {
        stack[index].function.as_ref().is_some_and(|name| name != "main" || own().next() == Some(index))
    };
    own().find(is_telling).or_else(|| own().next())
}

/// The library function that the frame at this index has called, such as `read` or `dgemm_`.
pub fn callee<'a>(stack: &[&'a Frame], index: usize) -> Option<&'a str> {
    stack[..index].iter().rev().take_while(|frame| frame.is_library).find(|frame| frame.is_telling())?.plain_name()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_no_types() {
        for (function, short) in [
            ("Grid::operator()(void (*)(int), int) const", "Grid::operator()"),
            ("(anonymous namespace)::step(int)", "step"),
            ("void Foam::reduce<double, Foam::sumOp<double> >(double&, int)", "Foam::reduce"),
            ("Foam::tmp<Foam::Field<double> > Foam::operator<< <int>(int)", "Foam::operator<<"),
            ("__mp_MOD_mp_sum_rv", "mp::mp_sum_rv"),
        ] {
            assert!(short_name(function).starts_with(short), "{function}: {}", short_name(function));
        }
    }

    #[test]
    fn wrappers_are_passed_over_and_the_programs_own_exchanges_are_not() {
        let site = |functions: &[&str]| {
            let frames: Vec<Frame> =
                functions.iter().map(|name| Frame::native("solver", 1, Some(name), None)).collect();
            functions[call_site(&Vec::from_iter(&frames)).unwrap()].to_owned()
        };
        assert_eq!(site(&["Foam::reduce", "Foam::gSumProd", "Foam::PCG::solve"]), "Foam::PCG::solve");
        assert_eq!(site(&["reduce_base_real_", "__mp_MOD_mp_sum_rv", "cegterg_"]), "cegterg_");
        assert_eq!(site(&["Foam::UPstream::waitRequests", "exchange", "main"]), "exchange");
        assert_eq!(site(&["recv_halo", "main"]), "recv_halo");
        assert_eq!(site(&["global_sum"]), "global_sum");
    }

    #[test]
    fn pythons_own_modules_and_pytorch_are_libraries_and_an_installed_application_is_not() {
        let is_library = |file| Frame::python("f", file, 1).is_library;
        assert!(
            ["/usr/lib/python3.11/queue.py", "/x/lib/python3.9/site-packages/torch/a.py", "<frozen runpy>"]
                .map(is_library)
                == [true; 3]
        );
        assert!(["/x/lib/python3.9/site-packages/gpaw/a.py", "train.py", "<string>"].map(is_library) == [false; 3]);
    }
}
