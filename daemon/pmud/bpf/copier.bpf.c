// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Runs at each sample, often in an NMI, just before the kernel writes its own record. It writes the
 * user registers and the live part of the user stack into the same ring, for user space to unwind.
 */
#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "goroutine.bpf.h"
#include "kernel-types.bpf.h"
#include "python.bpf.h"
#include "record/stack-chunk.h"
#include "spent.bpf.h"
#include "watch.bpf.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define PF_EXITING 0x00000004
#define PF_KTHREAD 0x00200000
#define REGS_ABI_32 1
#define REGS_ABI_64 2

/* The smallest page of either architecture. */
#define PAGE 4096
/* A top this near the stack pointer is taken to be that of the same stack. */
#define STACK_SPAN_MAX (16 << 20)

/* Set by the loader. */
const volatile __u32 stack_limit = 65536;
const volatile bool has_exclusions = false;

/* Each CPU adds to `spent_nsec` in lumps, to leave its cache line in peace. */
#define TELL_NSEC 100000

/*
 * One for each CPU is enough: the kernel never runs one perf program inside another. The progress
 * of a copy is kept here too, where the verifier does not follow it through every turn of the loop.
 */
struct scratch {
	struct user_frame frame;
	__u64 start;       /* the time of this run */
	__s64 untold_nsec; /* not yet in `spent_nsec` */
	__u64 length;      /* bytes to copy */
	__u32 by_page;     /* a read failed, so some page is absent */
	__u32 skip_absent; /* an absent page is a hole in the stack, not its end */
	struct go_thread go;
	struct exclusion_key key;
	__u32 path_start;
	/* Filled from CGROUP_PATH_MAX downwards. The rest is for the verifier. */
	char path[CGROUP_PATH_MAX + EXCLUSION_KEY_BYTES];
	struct stack_chunk chunk;
	__u8 bytes[STACK_CHUNK_BYTES];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct scratch);
} scratches SEC(".maps");

/* Indexed by the attach cookie. The loader sets its size. */
struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} outputs SEC(".maps");

/* The loader sets its size, and fills it before the program is attached. */
struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(key_size, sizeof(struct exclusion_key));
	__uint(value_size, sizeof(__u8));
} exclusions SEC(".maps");

static __always_inline bool has_rule(struct scratch *scratch, __u32 length)
{
	scratch->key.bits = 8 * length;
	return bpf_map_lookup_elem(&exclusions, &scratch->key);
}

/* Puts the key's first bytes before the path. */
static __always_inline bool prepend(struct scratch *scratch, __u64 length)
{
	volatile __u32 *start = &scratch->path_start;
	__u64 at = *start - length;

	asm volatile("" : "+r"(at));
	if (at >= CGROUP_PATH_MAX)
		return false;
	*start = at;
	return bpf_probe_read_kernel(scratch->path + at, length, scratch->key.text) == 0;
}

static __always_inline bool path_has_rule(struct scratch *scratch)
{
	__u64 at, length;

	scratch->key.text[0] = '/';
	if (!prepend(scratch, 1))
		return true;
	at = *(volatile __u32 *)&scratch->path_start % CGROUP_PATH_MAX;
	length = CGROUP_PATH_MAX - at;
	asm volatile("" : "+r"(at));
	at %= CGROUP_PATH_MAX;
	if (bpf_probe_read_kernel(scratch->key.text, EXCLUSION_KEY_BYTES, scratch->path + at) < 0)
		return true;
	return has_rule(scratch, length < EXCLUSION_KEY_BYTES ? length : EXCLUSION_KEY_BYTES);
}

/*
 * It goes by the names that the kernel has at this moment, so a cgroup is covered from its birth,
 * with no help from user space. Whatever cannot be read counts as excluded.
 */
static __always_inline bool is_excluded(struct scratch *scratch, const struct task_struct *task)
{
	struct cgroup *cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);

	scratch->path_start = CGROUP_PATH_MAX;
	for (__u32 depth = 0; depth <= CGROUP_DEPTH_MAX; depth++) {
		struct cgroup_subsys_state *parent;
		__u64 last;

		if (bpf_core_read(&parent, sizeof(void *), &cgroup->self.parent) < 0)
			return true;
		if (!parent)
			return path_has_rule(scratch);
		last = bpf_probe_read_kernel_str(scratch->key.text, EXCLUSION_KEY_BYTES,
						 BPF_CORE_READ(cgroup, kn, name)) -
		       1;
		asm volatile("" : "+r"(last));
		if (last >= EXCLUSION_KEY_BYTES)
			return true;
		scratch->key.text[last] = '/';
		if (has_rule(scratch, last + 1) || !prepend(scratch, last + 1))
			return true;
		cgroup = BPF_CORE_READ(parent, cgroup);
	}
	return true;
}

/* In the order of the PERF_REG_* numbers. */
static __always_inline void save_registers(struct stack_chunk *chunk,
					   const struct user_frame *frame)
{
	__u64 *out = chunk->registers;

#ifdef __TARGET_ARCH_x86
	out[0] = frame->ax;
	out[1] = frame->bx;
	out[2] = frame->cx;
	out[3] = frame->dx;
	out[4] = frame->si;
	out[5] = frame->di;
	out[6] = frame->bp;
	out[7] = frame->sp;
	out[8] = frame->ip;
	out[9] = frame->r8;
	out[10] = frame->r9;
	out[11] = frame->r10;
	out[12] = frame->r11;
	out[13] = frame->r12;
	out[14] = frame->r13;
	out[15] = frame->r14;
	out[16] = frame->r15;
	chunk->abi = (__u16)frame->cs == USER32_CS ? REGS_ABI_32 : REGS_ABI_64;
#else
	__builtin_memcpy(out, frame, sizeof(chunk->registers));
	chunk->abi = frame->pstate & PSR_MODE32_BIT ? REGS_ABI_32 : REGS_ABI_64;
#endif
}

static __always_inline __u64 thread_pointer(const struct task_struct *task)
{
#ifdef __TARGET_ARCH_x86
	return task->thread.fsbase;
#else
	return task->thread.uw.tp_value;
#endif
}

/*
 * A main thread's stack ends at argc. glibc and musl put a thread's control block right above its
 * stack. On a signal stack or in a coroutine neither is the top, but neither can lie among the live
 * frames: the worst outcome is a copy longer than needed. A top below `sp` wraps to a huge
 * distance.
 */
static __always_inline void measure_stack(struct scratch *scratch, const struct task_struct *task)
{
	__u64 to_main = task->mm->start_stack + sizeof(__u64) - scratch->frame.sp;
	__u64 to_thread = thread_pointer(task) - scratch->frame.sp;
	__u64 distance = to_main < to_thread ? to_main : to_thread;

	scratch->chunk.cut = distance > stack_limit;
	scratch->length = distance > stack_limit ? stack_limit : distance;
	scratch->skip_absent = distance <= STACK_SPAN_MAX;
	scratch->by_page = false;
}

static __always_inline __u64 running_g(const struct scratch *scratch,
				       const struct task_struct *task)
{
#ifdef __TARGET_ARCH_x86
	__u64 g;

	(void)scratch;
	return go_read(&g, sizeof(g), thread_pointer(task) - sizeof(g)) ? g : 0;
#else
	(void)task;
	return scratch->frame.x[28];
#endif
}

/* Go's runtime knows where its stacks end, and for which goroutine a thread does its own work. */
static __always_inline void measure_go_stacks(struct scratch *scratch,
					      const struct task_struct *task)
{
	const struct go_g *goroutine = &scratch->go.goroutine, *own = &scratch->go.own;
	struct goroutine_part *part = &scratch->chunk.goroutine;
	__u64 sp = scratch->frame.sp, start, size;

	*part = (struct goroutine_part){ 0 };
	if (!go_find_thread(&scratch->go, running_g(scratch, task), sp))
		return;
	if (go_holds(goroutine, sp)) {
		size = goroutine->high - sp;
		scratch->chunk.cut = size > stack_limit;
		scratch->length = size > stack_limit ? stack_limit : size;
		scratch->skip_absent = true;
		*part = (struct goroutine_part){ .address = sp, .size = scratch->length };
		return;
	}
	size = own->high + GO_OWN_STACK_SLACK - sp;
	if (size < scratch->length && (scratch->chunk.cut || goroutine->high != 0)) {
		scratch->chunk.cut = false;
		scratch->length = size;
		scratch->skip_absent = true;
	}

	/* A signal or a call of the vDSO saves no stack pointer here, so any part may be live. */
	start = goroutine->low;
	size = stack_limit - scratch->length;
	if (goroutine->high - start > size)
		start = goroutine->high - size;
	*part = (struct goroutine_part){ start, goroutine->saved_sp, scratch->length,
					 goroutine->high - start };
	scratch->length += part->size;
}

static __always_inline long write_chunk(void *context, struct scratch *scratch, __u64 size)
{
	long result;

	scratch->chunk.size = size;
	result = bpf_perf_event_output(context, &outputs, (__u32)bpf_get_attach_cookie(context),
				       &scratch->chunk, sizeof(scratch->chunk) + size);
	scratch->chunk.number++;
	return result;
}

/* Most stacks take one read and one chunk. Returns whether to go on. */
static __always_inline bool copy_piece(void *context, volatile struct scratch *progress)
{
	struct scratch *scratch = (struct scratch *)progress;
	__u64 offset = progress->chunk.offset;
	__u64 boundary = progress->chunk.goroutine.offset;
	bool is_second = boundary > 0 && offset >= boundary;
	__u64 address = is_second ? progress->chunk.goroutine.address + (offset - boundary)
				  : progress->frame.sp + offset;
	__u64 most = progress->by_page ? PAGE - address % PAGE : STACK_CHUNK_BYTES;
	__u64 size = (offset < boundary ? boundary : progress->length) - offset;

	if (offset >= progress->length)
		return false;
	if (size > most)
		size = most;
	/* The verifier must see this bound on the very register that is passed. */
	asm volatile("" : "+r"(size));
	if (size > STACK_CHUNK_BYTES)
		return false;

	if (bpf_probe_read_user(scratch->bytes, size, (const void *)address) == 0) {
		if (write_chunk(context, scratch, size) < 0)
			return false;
	} else if (!progress->by_page) {
		progress->by_page = true;
		return true;
	} else if (!progress->skip_absent && offset >= PAGE) {
		/* The first page may be absent on any stack: this may be the fault that maps it. */
		return false;
	}
	progress->chunk.offset += size;
	return true;
}

static __always_inline __u64 robust_list(const struct task_struct *task)
{
	const struct task_struct___grouped *grouped = (const void *)task;

	if (bpf_core_field_exists(task->robust_list))
		return (__u64)BPF_CORE_READ(task, robust_list);
	return (__u64)BPF_CORE_READ(grouped, futex.robust_list);
}

static __always_inline void copy_python(void *context, const struct scratch *scratch,
					const struct task_struct *task)
{
	struct thread_facts thread = {
		.pointer = thread_pointer(task),
		.stack_pointer = scratch->frame.sp,
		.robust_list = robust_list(task),
		.clear_child_tid = (__u64)BPF_CORE_READ(task, clear_child_tid),
	};
	struct python_scratch *python;
	__u64 size;

	if (scratch->chunk.abi != REGS_ABI_64 || !python_find_thread(&thread))
		return;
	python = python_scratch();
	if (!python)
		return;
	size = python_read_frames(python);
	asm volatile("" : "+r"(size));
	if (size == 0 || size > PYTHON_CHUNK_BYTES)
		return;
	python->chunk.sample_ip = scratch->chunk.sample_ip;
	python->chunk.number = scratch->chunk.number;
	python->chunk.state = STACK_COPY_PYTHON;
	python->chunk.size = size;
	bpf_perf_event_output(context, &outputs, (__u32)bpf_get_attach_cookie(context),
			      &python->chunk, sizeof(python->chunk) + size);
}

static __always_inline void copy(void *context, struct scratch *scratch, bool with_python)
{
	struct task_struct *task = bpf_get_current_task_btf();
	bool excluded = has_exclusions && is_excluded(scratch, task);

	if (!excluded && (task->flags & PF_KTHREAD))
		return;
	/* The context starts with the sample's registers. */
	scratch->chunk.sample_ip = ((const struct user_frame *)context)->ip;
	scratch->chunk.uid = (__u32)bpf_get_current_uid_gid();
	scratch->chunk.offset = 0;
	scratch->chunk.number = 0;

	if (excluded) {
		scratch->chunk.state = STACK_COPY_EXCLUDED;
	} else if (task->flags & PF_EXITING) {
		scratch->chunk.state = STACK_COPY_EXIT;
		/* The analyser does not know that libbpf patches in one of the macro's field sizes.
		 */
		/* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign) */
	} else if (BPF_CORE_READ_BITFIELD(task, in_execve)) {
		scratch->chunk.state = STACK_COPY_EXEC;
	} else {
		/* The kernel's workers within a process, such as io_uring's, have IP 0. */
		if (!task->mm ||
		    bpf_probe_read_kernel(&scratch->frame, sizeof(scratch->frame),
					  (const void *)bpf_task_pt_regs(task)) < 0 ||
		    scratch->frame.ip == 0)
			return;
		scratch->chunk.state = STACK_COPY_USER;
		save_registers(&scratch->chunk, &scratch->frame);
		measure_stack(scratch, task);
		measure_go_stacks(scratch, task);
		/* At worst every page, two partial ones of each stack, and the read that failed. */
		for (__u32 turn = 0; turn < stack_limit / PAGE + 5; turn++)
			if (!copy_piece(context, scratch))
				break;
	}
	if (scratch->chunk.number == 0) {
		scratch->chunk.offset = 0;
		write_chunk(context, scratch, 0);
	}
	if (with_python && scratch->chunk.state == STACK_COPY_USER)
		copy_python(context, scratch, task);
}

/* Returning 1 lets the kernel write the sample. */
static __always_inline int timed_copy(void *context, bool with_python)
{
	__u32 zero = 0;
	struct scratch *scratch = bpf_map_lookup_elem(&scratches, &zero);

	if (!scratch)
		return 1;
	scratch->start = bpf_ktime_get_ns();
	copy(context, scratch, with_python);
	if (scratch->chunk.state == STACK_COPY_USER)
		watch_sample(bpf_get_current_task_btf(), scratch->start);
	scratch->untold_nsec += bpf_ktime_get_ns() - scratch->start;
	if (scratch->untold_nsec >= TELL_NSEC) {
		__sync_fetch_and_add(&spent_nsec, scratch->untold_nsec);
		scratch->untold_nsec = 0;
	}
	return 1;
}

SEC("perf_event")
int copy_stacks(void *context)
{
	return timed_copy(context, true);
}

/* Loaded instead, if the kernel refuses that. */
SEC("perf_event")
int copy_native(void *context)
{
	return timed_copy(context, false);
}
