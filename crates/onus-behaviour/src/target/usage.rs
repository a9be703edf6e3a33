//! What a function's machine code takes and touches. It decides what the inputs are, whatever a prototype says.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use onus_binary::abi::Abi;
use onus_binary::code::registers::{Operation, Register, Step};
use onus_binary::code::{Flow, Instruction};
use onus_binary::{Binary, System};
use onus_core::Rva;
use onus_core::evidence::Architecture;

use super::imports;
use super::state::is_state;

/// How many calls deep a callee's own code is read. Past that, it may do anything.
const DEPTH: u8 = 5;
/// Where the stack protector's cookie is, from the thread pointer, with 64 bits and with 32.
const COOKIES: [i64; 2] = [0x28, 0x14];

/// For each register, how many of its bytes are read before it is set.
pub type Widths = [u8; 32];

/// Where a call, or a jump out of a function, leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lead {
    Function(Rva),
    /// A position among the binary's imports.
    Import(usize),
    Pointer,
}

#[derive(Debug, Clone)]
pub struct Exit {
    pub lead: Lead,
    /// Where a call returns to. A jump has none.
    pub returns_to: Option<Rva>,
    /// What the code after a call reads of `rax`, and of `xmm0`.
    pub uses: (u8, u8),
    /// As bits: the registers of arguments that are set just before it, and that nothing else reads.
    pub passes: u32,
}

#[derive(Debug, Clone, Default)]
pub struct Usage {
    pub reads: Widths,
    /// As bits: the registers that a call of it may change.
    pub clobbers: u32,
    /// It hands control to code that is not known, which may read further arguments.
    pub may_read_more: bool,
    pub never_returns: bool,
    /// Its result follows from its registers alone, and it has no other effect.
    pub is_closed: bool,
    /// It, or something that it calls by name, may.
    pub writes_globals: bool,
    pub prints: bool,
    /// It takes `...`.
    pub is_variadic: bool,
    /// What it takes off the stack when it returns, where that is known.
    pub popped_bytes: Option<u16>,
    /// Of its arguments.
    pub stack_words: u8,
    pub frame_bytes: u64,
    pub exits: Vec<Exit>,
}

impl Usage {
    fn unknown(abi: Abi) -> Self {
        Self {
            clobbers: abi.caller_saved,
            may_read_more: true,
            ..Self::default()
        }
    }

    pub fn of_import(abi: Abi, name: &str) -> Self {
        let (parameters, are_all) = imports::parameters(name);
        let mut usage = Self {
            may_read_more: !are_all,
            never_returns: imports::never_returns(name),
            ..Self::unknown(abi)
        };
        if abi.platform.architecture == Architecture::X86 {
            usage.stack_words = parameters.len() as u8;
        } else {
            for (register, bytes) in abi.integer_arguments.iter().zip(parameters) {
                usage.reads[usize::from(register.0)] = abi.platform.pointer_bytes().min(*bytes);
            }
        }
        usage.prints = imports::prints(name);
        usage.is_closed = imports::is_crash(name) || name.starts_with("__ctype_");
        usage
    }

    pub fn width_of(&self, register: Register) -> u8 {
        self.reads[usize::from(register.0)]
    }
}

/// The usages of one binary's functions, worked out as they are asked for.
pub struct Usages {
    pub abi: Abi,
    stubs: HashMap<Rva, Rva>,
    pub pointers: std::collections::BTreeMap<Rva, Rva>,
    import_slots: HashMap<Rva, usize>,
    known: Mutex<HashMap<(Rva, u8), Arc<Usage>>>,
    callers: OnceLock<HashMap<Rva, BTreeSet<Rva>>>,
}

impl Usages {
    pub fn new(binary: &Binary) -> Self {
        let slots = binary
            .imports()
            .iter()
            .enumerate()
            .flat_map(|(at, import)| import.slots.iter().map(move |slot| (*slot, at)));
        Self {
            abi: binary.platform().abi(),
            stubs: binary.stubs(),
            pointers: binary.pointers(),
            import_slots: slots.collect(),
            known: Mutex::default(),
            callers: OnceLock::new(),
        }
    }

    /// What a pointer at this place leads to, as the file is loaded.
    pub fn through(&self, binary: &Binary, slot: Rva) -> Lead {
        match (self.import_slots.get(&slot), self.pointers.get(&slot)) {
            (Some(import), _) => Lead::Import(*import),
            (None, Some(function)) if binary.is_code(*function) && !is_state(binary, slot) => {
                Lead::Function(*function)
            }
            _ => Lead::Pointer,
        }
    }

    /// Of the import at this position.
    pub fn of_import(&self, binary: &Binary, at: usize) -> Usage {
        let import = &binary.imports()[at];
        let mut usage = Usage::of_import(self.abi, self.abi.platform.c_name(&import.name));
        if self.abi.platform.system != System::Windows
            || import.library.as_deref().is_some_and(imports::is_c_library)
        {
            usage.popped_bytes = Some(0);
        }
        usage
    }

    /// What a call of this code, or through this pointer, comes to.
    pub fn leads_to(&self, binary: &Binary, place: Rva) -> Lead {
        if binary.is_code(place) {
            self.past_stub(binary, place)
        } else {
            self.through(binary, place)
        }
    }

    pub fn past_stub(&self, binary: &Binary, code: Rva) -> Lead {
        self.stubs
            .get(&code)
            .map_or(Lead::Function(code), |slot| self.through(binary, *slot))
    }

    fn lead_of(&self, binary: &Binary, instruction: &Instruction) -> Lead {
        match (
            instruction.target,
            instruction.reference.or(instruction.through),
        ) {
            (Some(target), _) => self.past_stub(binary, target),
            (None, Some(slot)) => self.through(binary, slot),
            (None, None) => Lead::Pointer,
        }
    }

    pub fn of(&self, binary: &Binary, function: Rva) -> Arc<Usage> {
        self.to_depth(binary, function, DEPTH)
    }

    fn to_depth(&self, binary: &Binary, function: Rva, depth: u8) -> Arc<Usage> {
        let known = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(usage) = known().get(&(function, depth)) {
            return usage.clone();
        }
        let usage = Arc::new(Body::read(self, binary, function, depth).usage(binary));
        known().insert((function, depth), usage.clone());
        usage
    }

    /// A caller that reads what this function returns, with how much it reads of `rax` and of `xmm0`.
    pub fn user_of_result(&self, binary: &Binary, function: Rva) -> Option<(Rva, (u8, u8))> {
        let callers = self.callers.get_or_init(|| {
            let mut callers = HashMap::<_, BTreeSet<_>>::new();
            for caller in binary.functions() {
                let code = binary.instructions(caller.rva, binary.extent_from(caller.rva));
                for call in code.filter(|instruction| instruction.flow == Flow::Call) {
                    if let Lead::Function(callee) = self.lead_of(binary, &call) {
                        callers.entry(callee).or_default().insert(caller.rva);
                    }
                }
            }
            callers
        });
        let clobbers = self.of(binary, function).clobbers;
        let uses_it = |exit: &Exit| {
            let is_set = |register: Register| clobbers & register.bit() != 0;
            exit.lead == Lead::Function(function)
                && ((exit.uses.0 > 0 && is_set(Register::RAX))
                    || (exit.uses.1 > 0 && is_set(Register::XMM0)))
        };
        callers.get(&function)?.iter().find_map(|caller| {
            Some((
                *caller,
                self.of(binary, *caller)
                    .exits
                    .iter()
                    .find(|exit| uses_it(exit))?
                    .uses,
            ))
        })
    }
}

/// An instruction in the graph of its function.
struct Node {
    step: Step,
    next: Vec<usize>,
    /// Where it leaves the function for, with what that code does.
    leaves: Option<(Lead, Arc<Usage>)>,
}

struct Body {
    abi: Abi,
    nodes: Vec<Node>,
}

impl Body {
    fn read(usages: &Usages, binary: &Binary, function: Rva, depth: u8) -> Self {
        let steps = binary.steps(function);
        let positions: HashMap<_, _> = steps
            .iter()
            .enumerate()
            .map(|(at, step)| (step.instruction.rva, at))
            .collect();
        let targets: BTreeSet<_> = steps
            .iter()
            .filter_map(|step| step.instruction.target)
            .collect();
        // The cases of a jump table are the code that nothing else leads to.
        let (mut cases, mut falls_in) = (Vec::new(), true);
        for (at, Step { instruction, .. }) in steps.iter().enumerate() {
            falls_in |= targets.contains(&instruction.rva);
            if !binary.is_padding(instruction) {
                if !falls_in {
                    cases.push(at);
                }
                falls_in = matches!(instruction.flow, Flow::Next | Flow::Call | Flow::Branch);
            }
        }
        // Before a call such as `printf`, `eax` is set to the number of floats that it gets.
        let floats_before = |at: usize| {
            let run = steps[..at]
                .iter()
                .rev()
                .take_while(|step| step.instruction.flow == Flow::Next);
            let setting = run
                .take(16)
                .find(|step| step.writes & Register::RAX.bit() != 0)
                .filter(|step| step.reads.is_empty());
            setting
                .and_then(|step| step.instruction.immediate)
                .map_or(0, |count| count.value.clamp(0, 8) as u8)
        };
        let floats: Vec<_> = (0..steps.len()).map(floats_before).collect();
        let count = steps.len();
        let node = |(at, step): (usize, Step)| {
            let instruction = &step.instruction;
            let inside = instruction.target.and_then(|target| positions.get(&target));
            let mut next = match (instruction.flow, inside) {
                (Flow::Jump | Flow::Branch, Some(target)) => vec![*target],
                (Flow::Jump, None) if instruction.target.is_none() => cases.clone(),
                _ => Vec::new(),
            };
            let is_table =
                step.access.is_none_or(|access| access.index.is_some()) && !next.is_empty();
            let leaves = instruction.flow == Flow::Call
                || (matches!(instruction.flow, Flow::Jump | Flow::Branch)
                    && inside.is_none()
                    && !is_table);
            let leaves = leaves.then(|| match usages.lead_of(binary, instruction) {
                lead @ Lead::Function(callee) if depth > 0 => {
                    (lead, usages.to_depth(binary, callee, depth - 1))
                }
                lead @ Lead::Import(import) => {
                    let name = usages.abi.platform.c_name(&binary.imports()[import].name);
                    let mut usage = usages.of_import(binary, import);
                    for number in (0..floats[at])
                        .filter(|_| imports::has_format(name) && usages.abi.counts_floats())
                    {
                        usage.reads[usize::from(Register::xmm(number).0)] = 8;
                    }
                    (lead, Arc::new(usage))
                }
                lead => (lead, Arc::new(Usage::unknown(usages.abi))),
            });
            let goes_on = match instruction.flow {
                Flow::Call => leaves
                    .as_ref()
                    .is_some_and(|(_, callee)| !callee.never_returns),
                flow => matches!(flow, Flow::Next | Flow::Branch),
            };
            if goes_on && at + 1 < count {
                next.push(at + 1);
            }
            Node { step, next, leaves }
        };
        Self {
            abi: usages.abi,
            nodes: steps.into_iter().enumerate().map(node).collect(),
        }
    }

    fn live_after(&self, node: &Node, live: &[Widths]) -> Widths {
        let mut after = Widths::default();
        for &next in &node.next {
            after = std::array::from_fn(|register| after[register].max(live[next][register]));
        }
        after
    }

    /// For each instruction, the registers that something from there on reads before they are set.
    fn liveness(&self) -> Vec<Widths> {
        let mut live = vec![Widths::default(); self.nodes.len()];
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (at, node) in self.nodes.iter().enumerate().rev() {
                let mut now = self.live_after(node, &live);
                let callee = node.leaves.as_ref().map(|(_, callee)| callee);
                let clobbered = callee
                    .filter(|_| node.step.instruction.flow == Flow::Call)
                    .map_or(0, |callee| callee.clobbers);
                for (register, width) in now.iter_mut().enumerate() {
                    if (node.step.writes | clobbered) >> register & 1 == 1 {
                        *width = 0;
                    }
                    if let Some(callee) = callee.filter(|callee| !callee.is_variadic) {
                        *width = callee.reads[register].max(*width);
                    }
                }
                for &(register, bytes) in &node.step.reads {
                    now[usize::from(register.0)] = bytes.max(now[usize::from(register.0)]);
                }
                has_changed |= now != std::mem::replace(&mut live[at], now);
            }
        }
        live
    }

    /// For each instruction that can be reached: how far below their start `rsp` and `rbp` are, where that is known.
    fn stack_depths(&self) -> Vec<Option<(Option<i64>, Option<i64>)>> {
        let mut depths = vec![None; self.nodes.len()];
        let mut pending = vec![(0, Some(0i64), None)];
        while let Some((at, mut stack, mut frame)) = pending.pop() {
            let Some(unseen @ None) = depths.get_mut(at) else {
                continue;
            };
            *unseen = Some((stack, frame));
            let step = &self.nodes[at].step;
            match step.operation {
                Operation::MovesStack(bytes) => {
                    stack = stack.and_then(|depth| depth.checked_sub(bytes))
                }
                Operation::SetsFramePointer(above) => {
                    frame = stack.and_then(|depth| depth.checked_sub(above))
                }
                Operation::LosesStack => stack = None,
                _ => {}
            }
            if step.writes & Register::RBP.bit() != 0
                && !matches!(step.operation, Operation::SetsFramePointer(_))
            {
                frame = None;
            }
            pending.extend(self.nodes[at].next.iter().map(|next| (*next, stack, frame)));
        }
        depths
    }

    fn usage(&self, binary: &Binary) -> Usage {
        let live = self.liveness();
        let Some(&reads) = live.first() else {
            // Code that is not decoded may do whatever its file can.
            let prints = binary
                .imports()
                .iter()
                .any(|import| imports::prints(&import.name));
            return Usage {
                writes_globals: true,
                prints,
                ..Usage::unknown(self.abi)
            };
        };
        let mut usage = Usage {
            reads,
            never_returns: true,
            is_closed: true,
            ..Usage::default()
        };
        let (mut names_global, mut stores) = (false, false);
        let word = i64::from(self.abi.platform.pointer_bytes());
        let first_argument =
            i64::from(self.abi.return_bytes) + word * i64::from(self.abi.home_words);
        let last_register = self.abi.integer_arguments[self.abi.integer_arguments.len() - 1];
        let (mut keeps_last_register, mut points_at_arguments) = (false, false);
        let mut passes = 0;
        for (node, depths) in self.nodes.iter().zip(self.stack_depths()) {
            let (Some((stack, frame)), step) = (depths, &node.step) else {
                continue;
            };
            usage.clobbers |= step.writes & self.abi.caller_saved;
            usage.frame_bytes = usage.frame_bytes.max(stack.map_or(4096, i64::unsigned_abs));
            usage.never_returns &= step.instruction.flow != Flow::Return;
            usage.is_closed &= step.operation != Operation::AsksTheSystem
                && step.instruction.flow != Flow::Invalid;
            match step.operation {
                Operation::Pops(bytes) => usage.popped_bytes = Some(bytes),
                Operation::PointsIntoStack(offset) => {
                    points_at_arguments |= stack.is_some_and(|depth| offset > depth)
                }
                _ => {}
            }
            let after = self.live_after(node, &live);
            let set_before = passes;
            let is_unread = |register: &Register| {
                step.writes == register.bit()
                    && after[usize::from(register.0)] == 0
                    && step.reads.iter().all(|(read, _)| read != register)
            };
            passes = if step.instruction.flow == Flow::Next {
                passes & !step.writes
            } else {
                0
            };
            passes |= self
                .abi
                .integer_arguments
                .iter()
                .find(|register| is_unread(register))
                .map_or(0, |register| register.bit());
            if let Some((lead, callee)) = &node.leaves {
                let returns_to =
                    (step.instruction.flow == Flow::Call).then(|| step.instruction.end());
                usage.exits.push(Exit {
                    passes: set_before,
                    lead: *lead,
                    returns_to,
                    uses: (after[0], after[usize::from(Register::XMM0.0)]),
                });
                usage.clobbers |= callee.clobbers;
                usage.may_read_more |= callee.may_read_more || callee.is_variadic;
                usage.never_returns &= returns_to.is_some() || callee.never_returns;
                usage.is_closed &= callee.is_closed;
                usage.writes_globals |= callee.writes_globals;
                usage.prints |= callee.prints;
                if returns_to.is_none() {
                    usage.stack_words = usage.stack_words.max(callee.stack_words);
                    usage.popped_bytes = usage.popped_bytes.or(callee.popped_bytes);
                }
                continue;
            }
            let is_global = |place: Rva| {
                is_state(binary, place)
                    || binary.section_at(place).is_some_and(|section| {
                        section.name.starts_with(".got") || section.name == "__got"
                    })
            };
            names_global |= step.instruction.reference.is_some_and(is_global);
            let Some(access) = step.access else { continue };

            let depth = match access.base {
                Some(Register::RSP) => Some(stack.unwrap_or(i64::MAX)),
                Some(Register::RBP) => frame,
                _ => None,
            };
            usage.is_closed &= !access.is_thread_local || COOKIES.contains(&access.displacement);
            stores |= access.writes && depth.is_none();
            // With 32 bits any argument may be an address, and then the memory behind it is an input too.
            usage.is_closed &= word == 8
                || depth.is_some()
                || step.instruction.reference.is_some()
                || access.is_thread_local;
            let is_kept =
                |(register, bytes): &(Register, u8)| (*register, *bytes) == (last_register, 8);
            keeps_last_register |=
                access.writes && depth.is_some() && step.reads.iter().any(is_kept);
            if let Some(above) = depth
                .and_then(|depth| access.displacement.checked_sub(depth))
                .map(|above| above.saturating_sub(first_argument).div_euclid(word))
                .filter(|above| (0..16).contains(above))
            {
                usage.stack_words = usage.stack_words.max(above as u8 + 1);
            }
        }
        usage.is_closed &= !names_global && !stores;
        usage.writes_globals |= (names_global || !binary.shows_references()) && stores;
        // A function with `...` saves every register of arguments. System V's reads in `al` how many are floats.
        usage.is_variadic = match (self.abi.platform.architecture, self.abi.platform.system) {
            _ if self.abi.counts_floats() => usage.width_of(Register::RAX) == 1,
            (Architecture::X86_64, _) => {
                keeps_last_register && points_at_arguments && usage.width_of(last_register) > 0
            }
            (Architecture::Arm64, System::Linux) => {
                keeps_last_register && usage.width_of(Register::xmm(7)) == 16
            }
            _ => false,
        };
        usage
    }
}
