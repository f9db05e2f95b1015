/* The running kernel and its modules, as binaries. For one thread at a time. */
#pragma once

#include "base/error.h"
#include "binary/binary.h"

struct cache;
struct kernel;

/*
 * Reads proc/kallsyms, proc/modules and the build ids in sys/ under `root`, which is "/" outside
 * tests. `cache` is borrowed, or NULL. -EPERM, with the fix in `err`, if the kernel hides its
 * addresses.
 */
int kernel_load(const char *root, struct cache *cache, struct kernel **ret, struct error *err);
void kernel_free(struct kernel *kernel);
DEFINE_CLEANUP(struct kernel, kernel_free)

/* "[kernel]", borrowed, and the run-time address of _text, which its addresses are relative to. */
struct binary *kernel_image(const struct kernel *kernel);
uint64_t kernel_base(const struct kernel *kernel);

/* How many bytes from there on kernel_locate() gives to the image. */
uint64_t kernel_size(const struct kernel *kernel);

/*
 * The binary that held a run-time address at a time of CLOCK_MONOTONIC, and the address relative to
 * its base. It is borrowed until kernel_rest(). NULL if that is uncertain, and for code that is in
 * neither the kernel's text nor a module. Notices by itself that modules came or went.
 */
struct binary *kernel_locate(struct kernel *kernel, uint64_t address, uint64_t time,
			     uint64_t *ret_relative);

/* Call now and then: drops unloaded modules, and the resident pages of cached tables. */
void kernel_rest(struct kernel *kernel);

enum kernel_role {
	KERNEL_OTHER,
	/*
	 * Handles an interrupt or a softirq: an idle task with such a frame is doing real work.
	 * Entry stubs do not count, since a sample that fell due while the idle loop had interrupts
	 * off can land in them.
	 */
	KERNEL_INTERRUPT,
	KERNEL_EXEC,
	KERNEL_EXIT,
};

/* What a frame at this run-time address says of its stack. Searches a few dozen ranges. */
enum kernel_role kernel_role(const struct kernel *kernel, uint64_t address);
