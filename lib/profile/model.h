/*
 * What a profile is made of: dictionary entries, which name things, and rows, which count them.
 *
 * Everything here reaches the store, so enum values never change and new ones go at the end. A
 * field marked with a kind ("string", "frame") is an id in the dictionary; 0 means none. Structs
 * are hashed as bytes and have no padding; `reserved` fields stay zero.
 */
#pragma once

#include "base/macro.h"

/* For pid, tid, uid and CPU, where 0 is a real value. */
#define ID_UNKNOWN UINT32_MAX

/* ---- Dictionary entries ---- */

/* One PT_LOAD entry. */
struct load_segment {
	uint64_t address;
	uint64_t offset;
	uint64_t file_size;
	uint64_t memory_size;
	uint64_t flags; /* PF_* */
};

enum object_flags {
	/* The file could not be read, so addresses are file offsets, not ELF virtual addresses. */
	OBJECT_FILE_OFFSETS = 1 << 0,
	/* The file has no build id; `build_id` is a hash of its content. */
	OBJECT_CONTENT_HASH = 1 << 1,
};

/* One build of one binary. The kernel's path is "[kernel]" and a module's is "[name]". */
struct object {
	uint32_t path;     /* string */
	uint32_t build_id; /* string, lower-case hex */
	uint32_t segments; /* string, holding an array of struct load_segment */
	uint32_t flags;
};

enum frame_kind {
	FRAME_NONE,
	FRAME_NATIVE,
	FRAME_KERNEL, /* the address is relative to the kernel's or module's base */
	FRAME_JIT,
	FRAME_PYTHON,
	FRAME_MARKER, /* only a name, such as "[truncated]" */
	FRAME_DATA,   /* a variable or a mapping that a memory access touched */
};

enum frame_flags {
	/* A return address: the call, which gave the name, is the instruction before it. */
	FRAME_RETURN = 1 << 0,
	/* Somewhere in this function or variable: a digest gave the address up, and set it to
	 * `start`. */
	FRAME_ANYWHERE = 1 << 1,
};

struct frame {
	uint64_t address; /* as objdump shows it, unless OBJECT_FILE_OFFSETS */
	uint64_t start; /* of the symbol, else of the .eh_frame function, else equal to `address` */
	uint32_t object; /* object; none if the address was in no known mapping */
	uint32_t name;   /* string: the raw symbol, or none */
	uint32_t file;   /* string */
	uint32_t line;
	uint32_t size; /* of the .eh_frame function that gave `start`, else 0 */
	uint16_t kind;
	uint16_t flags;
};

/* A node of the prefix tree of call stacks. A parent's id is lower than its children's. */
struct stack {
	uint32_t parent; /* stack: the callers, or none at the root */
	uint32_t frame;  /* frame */
};

/* Who ran. With a row's CPU, this is the row's context. */
struct task {
	uint32_t pid;
	uint32_t tid;
	uint32_t uid;
	uint32_t comm;   /* string: the thread's name */
	uint32_t exe;    /* string: the executable's path */
	uint32_t cgroup; /* string, as are the labels that follow from it */
	uint32_t unit;
	uint32_t container;
	uint32_t pod;
	uint32_t pod_namespace;
};

/* The part that an event plays in the plan. */
enum stream {
	STREAM_OTHER, /* added by the user, or imported */
	STREAM_CPU,
	STREAM_BRANCHES,
	STREAM_MEMORY,
	STREAM_COUNTER, /* counted per window, never sampled */
};

enum weight_unit {
	UNIT_EVENTS,
	UNIT_NANOSECONDS,
	UNIT_CYCLES,
};

struct event {
	uint64_t period;    /* if fixed, else 0 */
	uint32_t frequency; /* in Hz, or 0 for a fixed period */
	uint32_t name;      /* string, such as "cycles" or "cpu_atom/cycles/" */
	uint32_t pmu;       /* string */
	uint32_t stream;
	uint32_t unit;
	uint32_t branch_counters; /* string: the names of range_row's counters, one a line */
};

struct host {
	uint32_t hostname; /* string, as are all but `cpus` */
	uint32_t machine_id;
	uint32_t architecture;
	uint32_t kernel_release;
	uint32_t cpu_model;
	uint32_t cpus;   /* online, or 0 if unknown */
	uint32_t labels; /* a line "key=value" each, sorted; they are given on the way to a fleet */
};

/* ---- Rows: a key, then from `count` on sums that add when rows merge ---- */

/*
 * One event's totals in a window, or in a digest for each stretch that it was recorded without a
 * gap. count + lost + dropped is what the kernel produced.
 */
struct total_row {
	uint32_t event; /* event */
	uint32_t reserved;
	int64_t start; /* of the stretch, as wall time; 0 in a window */

	uint64_t count;        /* samples stored, which is the sum over the event's sample rows */
	uint64_t weight;       /* their weight */
	uint64_t idle_weight;  /* the part of `weight` in rows marked ROW_IDLE */
	uint64_t lost;         /* the kernel had no room for them */
	uint64_t dropped;      /* the idle loop, left out on purpose */
	uint64_t overflowed;   /* stored, but with detail given up because a table was full */
	uint64_t throttled;    /* times that the kernel throttled the event */
	uint64_t enabled_usec; /* summed over CPUs; 0 if unknown */
	uint64_t running_usec;
	uint64_t length_usec; /* of the stretch; 0 in a window */
	uint64_t busy_usec;   /* the CPU time that weight - idle_weight stands for; 0 if unknown */
	uint64_t counted;     /* STREAM_COUNTER: occurrences, scaled by time running */
	/* If the event asked for exact addresses, these two add up to `count`; else both are 0. */
	uint64_t exact;
	uint64_t imprecise;
};

enum row_flags {
	ROW_KERNEL = 1 << 0, /* the sample, or for branches the source, was in kernel mode */
	ROW_IDLE = 1 << 1,   /* the idle loop, which only imports keep */
	ROW_EXACT = 1 << 2,  /* the hardware vouches for the address: no skid */
	/* These two occur only in digests. */
	ROW_PRUNED = 1 << 3,  /* samples lost their callers; other rows, their addresses */
	ROW_UNTIMED = 1 << 4, /* the CPU time of these samples is unknown */
};

/* How every row but a total starts. */
struct row_context {
	uint32_t event; /* event */
	uint32_t task;  /* task */
	uint32_t cpu;
	uint32_t flags;
};

/* How the walk up a user stack ended. */
enum stack_end {
	STACK_ABSENT, /* there was no user stack: a kernel thread, exec, exit, or none recorded */
	STACK_WHOLE,
	STACK_UNCHECKED,  /* a chain that the kernel or the CPU made, which may stop anywhere */
	STACK_TRUNCATED,  /* deeper than the bytes or frames allowed */
	STACK_NO_MAPPING, /* an address in no known mapping */
	STACK_NO_TABLES,  /* a binary that could not be read */
	STACK_NO_RULE,    /* no unwind rule, and no frame pointer either */
	STACK_UNREADABLE, /* a rule pointed at memory or a register that was not captured */
};

#define N_STACK_ENDS (STACK_UNREADABLE + 1)

/* Every sample record of every event counts in exactly one of these. */
struct sample_row {
	struct row_context context;
	uint32_t stack; /* stack: the leaf's node; never none */
	uint32_t end;   /* enum stack_end */

	uint64_t count;
	uint64_t weight;   /* the sum of periods */
	uint64_t cpu_nsec; /* in a digest; a window has it in its totals, to be shared by weight */
};

/* The samples at one address. Only a digest has these, since its stacks end in functions. */
struct address_row {
	struct row_context context;
	uint32_t frame; /* frame */
	uint32_t reserved;

	uint64_t count;
	uint64_t weight;
	uint64_t cpu_nsec; /* only in a fleet, whose sums have no totals to be shared by weight */
};

enum branch_type {
	BRANCH_UNKNOWN,
	BRANCH_CONDITIONAL,
	BRANCH_JUMP,
	BRANCH_INDIRECT_JUMP,
	BRANCH_CALL,
	BRANCH_INDIRECT_CALL,
	BRANCH_RETURN,
	BRANCH_SYSCALL,
	BRANCH_SYSCALL_RETURN,
	BRANCH_INTERRUPT,
	BRANCH_INTERRUPT_RETURN,
	BRANCH_OTHER,
};

/* A taken branch. */
struct edge_row {
	struct row_context context;
	uint32_t from; /* frame */
	uint32_t to;   /* frame */
	uint32_t type;
	uint32_t reserved;

	uint64_t count;
	uint64_t mispredicted;
	uint64_t predicted; /* the rest of `count` came with no verdict */
	uint64_t cycles;    /* since the branch before */
	uint64_t timed;     /* how many of `count` came with cycles */
};

#define BRANCH_COUNTERS_MAX 4

/* Straight-line code that ran from a branch's target to the next branch's source, inclusive. */
struct range_row {
	struct row_context context;
	uint32_t first; /* frame */
	uint32_t last;  /* frame */

	uint64_t count;
	uint64_t cycles;
	uint64_t timed;
	uint64_t counters[BRANCH_COUNTERS_MAX];
	uint64_t saturated[BRANCH_COUNTERS_MAX]; /* passes in which the counter hit its maximum */
};

enum memory_op {
	MEMORY_NONE,
	MEMORY_LOAD,
	MEMORY_STORE,
};

enum memory_level {
	LEVEL_UNKNOWN,
	LEVEL_L1,
	LEVEL_LFB,
	LEVEL_L2,
	LEVEL_L3,
	LEVEL_PEER_CACHE,
	LEVEL_REMOTE_CACHE,
	LEVEL_RAM,
	LEVEL_REMOTE_RAM,
	LEVEL_PMEM,
	LEVEL_CXL,
	LEVEL_IO,
	LEVEL_UNCACHED,
};

enum memory_tlb {
	TLB_UNKNOWN,
	TLB_L1_HIT,
	TLB_L2_HIT,
	TLB_HIT, /* at a level that the CPU does not tell */
	TLB_MISS,
};

enum memory_snoop {
	SNOOP_UNKNOWN,
	SNOOP_NONE,
	SNOOP_MISS,
	SNOOP_HIT,
	SNOOP_HIT_MODIFIED,
	SNOOP_FORWARDED,
	SNOOP_PEER,
};

enum memory_distance {
	DISTANCE_UNKNOWN,
	DISTANCE_SAME_NODE,
	DISTANCE_OTHER_NODE, /* in the same socket, or the CPU does not tell */
	DISTANCE_OTHER_SOCKET,
	DISTANCE_OTHER_BOARD,
};

enum memory_flags {
	MEMORY_LOCKED = 1 << 0,
	MEMORY_UPDATE = 1 << 1, /* a load by an op that also stores: it counts once, as a load */
};

/* Where one load or store was served from. */
struct memory_source {
	uint8_t op;
	uint8_t level;
	uint8_t hit; /* 0 if all that is known is a miss at `level` */
	uint8_t tlb;
	uint8_t snoop;
	uint8_t distance;
	uint8_t flags;
	uint8_t width; /* in bytes, or 0 if unknown */
};

/*
 * Loads or stores by one instruction. (space, offset) identifies the byte touched without being
 * a pointer: `space` stands for one process's view of an object, a shared file, or an aligned
 * stretch of anonymous memory, and `offset` keeps its alignment within a page. Space 0 means
 * that the address is unknown, or was given up to bound the table.
 */
struct access_row {
	struct row_context context;
	uint32_t frame; /* frame: the instruction */
	uint32_t data;  /* frame, of kind FRAME_DATA, or none */
	uint64_t space;
	uint64_t offset;
	struct memory_source source;
	uint32_t bucket; /* latency_bucket(): the rows of one site are its histogram */
	uint32_t reserved;

	uint64_t count;
	uint64_t latency; /* in cycles */
};

enum instruction_traits {
	/* An op that retired; latency is from tagging to retirement. */
	INSTRUCTION_OP = 1 << 0,
	INSTRUCTION_BRANCH = 1 << 1,
	INSTRUCTION_TAKEN = 1 << 2,
	INSTRUCTION_MISPREDICTED = 1 << 3,
	INSTRUCTION_RETURN = 1 << 4,
	/* A fetch; latency is that of the fetch. */
	INSTRUCTION_FETCH = 1 << 5,
	INSTRUCTION_CACHE_MISS = 1 << 6,
	INSTRUCTION_CACHE_UNKNOWN = 1 << 7, /* an erratum makes the CPU's answer worthless */
	INSTRUCTION_L2_MISS = 1 << 8,
	INSTRUCTION_L3_MISS = 1 << 9,
	INSTRUCTION_TLB_L1_MISS = 1 << 10,
	INSTRUCTION_TLB_L2_MISS = 1 << 11,
	INSTRUCTION_OP_CACHE_MISS = 1 << 12,
};

/* What IBS saw of one instruction, apart from its memory access. */
struct instruction_row {
	struct row_context context;
	uint32_t frame; /* frame */
	uint32_t traits;

	uint64_t count;
	uint64_t latency; /* in cycles */
};

/* 0 for no latency reported; exact below 16 cycles, then eight buckets to each doubling. */
uint32_t latency_bucket(uint64_t cycles);

/* The names that users see. A value from a newer release is "unknown". */
const char *stream_name(uint32_t stream);
const char *weight_unit_name(uint32_t unit);
const char *stack_end_name(uint32_t end);
const char *branch_type_name(uint32_t type);
const char *memory_op_name(uint32_t op);
const char *memory_level_name(uint32_t level);
const char *memory_tlb_name(uint32_t tlb);
const char *memory_snoop_name(uint32_t snoop);
const char *memory_distance_name(uint32_t distance);
