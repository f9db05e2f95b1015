#include "copier.h"

#include <bpf/libbpf.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "copier.skel.h"

/* The kernel's PROC_PID_INIT_INO. */
#define FIRST_PID_NAMESPACE 0xEFFFFFFC
/* The kernel keeps up to half as many free for each CPU. */
#define SIGHTINGS_PER_CPU 256

struct copier {
	struct copier_bpf *skeleton;
	struct event_copier descriptors;
	bool reads_python;
	bool can_watch;
	struct ring_buffer *notes;
	struct process_table *recipient; /* during a delivery */
	struct process_watch watch;
};

/* libbpf's log callback has no argument of ours. This is set only during copier_new(). */
static const struct notifier *current_log;

PRINTF(2, 0)
static int forward_log(enum libbpf_print_level level, const char *format, va_list arguments)
{
	char *text, *rest, *line;

	if (!current_log || level != LIBBPF_WARN)
		return 0;
	if (vasprintf(&text, format, arguments) < 0)
		return 0;
	for (rest = text; (line = strsep(&rest, "\n"));)
		if (*line)
			notify(current_log, "%s", line);
	free(text);
	return 0;
}

static int explain_load(int code, struct error *err)
{
	/* The verifier has this code too, but takes an empty program from whoever has permission.
	 */
	if (code == -EPERM && libbpf_probe_bpf_prog_type(BPF_PROG_TYPE_PERF_EVENT, NULL) != 1)
		return error_set(err, code,
				 "No permission to load a BPF program: it needs CAP_BPF and "
				 "CAP_PERFMON, and a sandbox must allow the bpf call");
	if (code == -ENOSYS)
		return error_set(err, code, "The kernel has no BPF: it needs CONFIG_BPF_SYSCALL");
	if (access("/sys/kernel/btf/vmlinux", R_OK) < 0)
		return error_set(err, code,
				 "The kernel has no BTF in /sys/kernel/btf/vmlinux: it needs "
				 "CONFIG_DEBUG_INFO_BTF");
	return error_set(err, code,
			 "The kernel refuses the BPF stack copier (%s): it needs Linux 6.0 with "
			 "CONFIG_BPF_EVENTS, and no lockdown of kernel memory",
			 strerror(-code));
}

static int add_rules(const struct bpf_map *trie, const struct exclusion *exclusion)
{
	int r = 0;

	for (size_t i = 0; r >= 0 && i < exclusion->count; i++) {
		struct exclusion_key key = { .bits = 8 * strlen(exclusion->rules[i]) };
		uint8_t present = 1;

		memcpy(key.text, exclusion->rules[i], key.bits / 8);
		r = bpf_map__update_elem(trie, &key, sizeof(key), &present, sizeof(present), 0);
	}
	return r;
}

static int load(struct copier *copier, uint32_t stack_size, size_t events,
		const struct exclusion *exclusion)
{
	int cpus = libbpf_num_possible_cpus(), r;
	struct copier_bpf *skeleton;
	struct bpf_program *program;

	if (cpus < 0)
		return cpus;
	skeleton = copier->skeleton = copier_bpf__open();
	if (!skeleton)
		return negative_errno();
	program = copier->reads_python ? skeleton->progs.copy_stacks : skeleton->progs.copy_native;
	(void)bpf_program__set_autoload(skeleton->progs.copy_stacks, copier->reads_python);
	(void)bpf_program__set_autoload(skeleton->progs.copy_native, !copier->reads_python);
	(void)bpf_program__set_autoload(skeleton->progs.watch_exec, copier->can_watch);
	(void)bpf_program__set_autoload(skeleton->progs.watch_move, copier->can_watch);
	skeleton->rodata->can_watch = copier->can_watch;
	skeleton->rodata->stack_limit = stack_size;
	skeleton->rodata->has_exclusions = exclusion->count > 0;
	r = bpf_map__set_max_entries(skeleton->maps.outputs, MAX(events, 1) * cpus);
	/* Older kernels want room for one more even to replace a rule that is given twice. */
	if (r >= 0)
		r = bpf_map__set_max_entries(skeleton->maps.exclusions, exclusion->count + 1);
	if (r >= 0)
		r = bpf_map__set_max_entries(skeleton->maps.sightings, SIGHTINGS_PER_CPU * cpus);
	if (r >= 0 && copier->reads_python)
		r = bpf_map__set_max_entries(skeleton->maps.python_scratches, cpus);
	if (r >= 0)
		r = copier_bpf__load(skeleton);
	if (r >= 0)
		r = add_rules(skeleton->maps.exclusions, exclusion);
	if (r < 0)
		return r;
	copier->descriptors = (struct event_copier){
		.program_fd = bpf_program__fd(program),
		.outputs_fd = bpf_map__fd(skeleton->maps.outputs),
		.outputs = bpf_map__max_entries(skeleton->maps.outputs),
		.spent_nsec = &skeleton->bss->spent_nsec,
	};
	return 0;
}

int copier_new(uint32_t stack_size, size_t events, const struct exclusion *exclusion,
	       const struct notifier *log, struct copier **ret, struct error *err)
{
	CLEANUP(copier_freep) struct copier *copier = calloc(1, sizeof(*copier));
	int r;

	if (!copier)
		return error_oom(err);
	if (stack_size == 0 || stack_size > STACK_COPY_MAX)
		return error_set(err, -EINVAL, "The stack size must be between 1 and %d bytes",
				 STACK_COPY_MAX);
	libbpf_set_print(forward_log);
	current_log = log;
	/* What the kernel refuses is left out: first the watch, then Python. */
	r = -EAGAIN;
	for (int attempt = 0; r < 0 && attempt < 3; attempt++) {
		if (copier->skeleton)
			copier_bpf__destroy(TAKE_PTR(copier->skeleton));
		copier->can_watch = attempt < 1;
		copier->reads_python = attempt < 2;
		r = load(copier, stack_size, events, exclusion);
	}
	current_log = NULL;
	if (r < 0)
		return explain_load(r, err);
	*ret = TAKE_PTR(copier);
	return 0;
}

void copier_free(struct copier *copier)
{
	ring_buffer__free(copier->notes);
	if (copier->skeleton)
		copier_bpf__destroy(copier->skeleton);
	free(copier);
}

bool copier_reads_python(const struct copier *copier)
{
	return copier->reads_python;
}

const struct event_copier *copier_descriptors(const struct copier *copier)
{
	return &copier->descriptors;
}

static int take_note(void *userdata, void *note, UNUSED size_t size)
{
	const struct copier *copier = userdata;

	process_table_add_note(copier->recipient, note);
	return 0;
}

static void deliver_notes(void *userdata, struct process_table *table)
{
	struct copier *copier = userdata;

	copier->recipient = table;
	(void)ring_buffer__consume(copier->notes);
}

const struct process_watch *copier_start_watch(struct copier *copier, struct bpf_programs *programs)
{
	struct copier_bpf *skeleton = copier->skeleton;
	int fd = bpf_map__fd(skeleton->maps.notes);
	struct stat space;

	/* Notes have the pids of the first namespace. Without held files no program is familiar. */
	if (!copier->can_watch || stat("/proc/self/ns/pid", &space) < 0 ||
	    space.st_ino != FIRST_PID_NAMESPACE || located_host_mount() == 0)
		return NULL;
	copier->notes = ring_buffer__new(fd, take_note, copier, NULL);
	if (!copier->notes || copier_bpf__attach(skeleton) < 0) {
		copier_bpf__detach(skeleton);
		return NULL;
	}
	if (programs) {
		bpf_programs_add_own(programs, bpf_program__fd(skeleton->progs.watch_exec),
				     "watch_exec");
		bpf_programs_add_own(programs, bpf_program__fd(skeleton->progs.watch_move),
				     "watch_move");
	}
	copier->watch =
		(struct process_watch){ fd, &skeleton->bss->familiar, deliver_notes, copier };
	return &copier->watch;
}
