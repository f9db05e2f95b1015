/*
 * Which BPF program is where in the kernel. The kernel packs programs closely, among seccomp
 * filters that have no symbol, and reuses their room at once. So a name needs an exact size, which
 * /proc/kallsyms lacks, and a time. For one thread at a time.
 */
#pragma once

#include "binary/binary.h"

struct bpf_programs;

/* `root` holds proc/, and is "/" outside tests. NULL if memory ran out. */
struct bpf_programs *bpf_programs_new(const char *root);
void bpf_programs_free(struct bpf_programs *programs);
DEFINE_CLEANUP(struct bpf_programs, bpf_programs_free)

/* Adds the programs that are loaded now, in doubt. Finds none without CAP_SYS_ADMIN. */
void bpf_programs_list(struct bpf_programs *programs);

/*
 * Adds a program that the caller keeps loaded until it disowns all. That is never in doubt, whose
 * settling stalls the reader for a pass over kallsyms.
 */
void bpf_programs_add_own(struct bpf_programs *programs, int fd, const char *function);
void bpf_programs_disown(struct bpf_programs *programs);

/* Forgets what was in that range, and with a `name`, notes the code that is there from `time` on.
 */
void bpf_programs_set(struct bpf_programs *programs, uint64_t address, uint32_t size,
		      const char *name, uint64_t time);

/* Changes may have been missed: each program must be found in kallsyms before it is next named. */
void bpf_programs_doubt(struct bpf_programs *programs);

/* Whether any program, in doubt or not, lies between two addresses, inclusive. */
bool bpf_programs_overlap(const struct bpf_programs *programs, uint64_t first, uint64_t last);

/*
 * The program that held an address at `time`, in nanoseconds, and the address relative to its
 * start; or NULL. It is borrowed until the next call of one of the functions above.
 */
struct binary *bpf_programs_locate(struct bpf_programs *programs, uint64_t address, uint64_t time,
				   uint64_t *ret_relative);
