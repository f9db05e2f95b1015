/*
 * `pmuctl doctor` on the machine that the environment describes (stand-in.h), whose CPUs stay busy
 * with the scenario. $STAND_IN_FILE, as PATH=TEXT, adds a file to its /sys or /proc.
 */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "binary/binary.h"
#include "pmuctl/doctor.h"
#include "pmuctl/loads.h"
#include "pmuctl/options.h"
#include "stand-in/stand-in.h"

#define TICK_USEC 10000

static struct stand_in *machine;
static atomic_bool stopped;

static void *stay_busy(UNUSED void *userdata)
{
	for (; !stopped; usleep(TICK_USEC))
		stand_in_work(machine, TICK_USEC * NSEC_PER_USEC);
	return NULL;
}

static int add_file(const char *description)
{
	AUTO_CLOSE int root = open(stand_in_kernel(machine)->root, O_PATH | O_CLOEXEC);
	AUTO_FREE char *copy = must(strdup(description));
	char *text = copy, *path = strsep(&text, "=");

	for (char *at = path; (at = strchr(at + 1, '/'));) {
		*at = '\0';
		(void)mkdirat(root, path, 0755);
		*at = '/';
	}

	AUTO_CLOSE int fd = openat(root, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

	return fd < 0 || !text ? -EINVAL : file_write_all(fd, text, strlen(text));
}

static int run_doctor(struct invocation *call, struct error *err)
{
	const char *file = getenv("STAND_IN_FILE");
	sigset_t all, before;
	pthread_t cpus;
	int r = stand_in_from_environment(&machine);

	if (r >= 0 && file)
		r = add_file(file);
	if (r < 0)
		return error_set(err, r, "Cannot set up the machine that $STAND_IN_* describes");

	/* Signals are for the self-test, which takes them from a descriptor. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	r = -pthread_create(&cpus, NULL, stay_busy, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (r < 0)
		return error_set(err, r, "Cannot start a thread");

	r = doctor_run(call, stand_in_kernel(machine), err);
	stopped = true;
	pthread_join(cpus, NULL);
	if (stand_in_resources(machine) > 0)
		return error_set(err, -EBUSY, "The doctor left events open or rings mapped");
	return r;
}

int main(int argc, char **argv)
{
	if (binary_helper_requested(argc, argv))
		binary_helper_main();
	if (loads_requested(argc, argv))
		return loads_main(argc, argv);

	CLEANUP(output_deinit) struct output out;
	CLEANUP(invocation_deinit) struct invocation call = { .out = &out };
	struct verb verb = verb_doctor;
	struct error err = { 0 };
	int r;

	verb.run = run_doctor;
	output_init(&out);
	r = invocation_parse(&call, (const struct verb *const[]){ &verb, NULL }, argc, argv, &err);
	if (r > 0)
		r = verb.run(&call, &err);
	stand_in_freep(&machine);
	if (r < 0 || output_finish(&out, &err) < 0) {
		output_diagnose(err.message);
		return 2;
	}
	return r;
}
