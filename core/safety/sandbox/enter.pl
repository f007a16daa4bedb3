# Runs a command in a mount namespace that bubblewrap has built, with no privileges. Perl starts in a tenth of Python's time.
# All setup is done before the fork, since only the child can be seen from inside.

my %parameters = map { split /=/, $_, 2 } splice @ARGV, 0, shift;

sub invoke_syscall {
    my ($name, @arguments) = @_;
    my $result = syscall $parameters{$name} + 0, @arguments, (0) x (6 - @arguments);
    $result >= 0 or die "sandbox: $name: $!\n";
    return $result;
}

sub open_handle {
    open my $handle, $_[0], $_[1] or die "sandbox: $_[1]: $!\n";
    return $handle;
}

sub send_descriptor {
    my ($channel, $handle) = @_;
    my $rights = pack "Q l l l x4", 20, 1, 1, fileno $handle;
    invoke_syscall "sendmsg", fileno $channel, pack "x32 P Q x8", $rights, 24;
}

my @namespaces = map { open_handle "<", "/proc/$parameters{init_pid}/ns/$_" } split " ", $parameters{namespaces};
invoke_syscall "setns", fileno $_ for @namespaces, open_handle "<&=", $parameters{mounts};

# The engine's proxy accepts on this socket. The bind fails if a command that started just before has done it.
if ($parameters{proxy_channel}) {
    my $channel = open_handle "<&=", $parameters{proxy_channel};
    socket my $listener, 2, 1, 0 or die "sandbox: socket: $!\n";
    my $address = pack "S n C4 x8", 2, $parameters{proxy_port}, 127, 0, 0, 1;
    send_descriptor $channel, $listener if bind $listener, $address and listen $listener, 4096;
}

# An overlay remembers which files are missing below it, until it is reconfigured.
for (grep /^overlay/, keys %parameters) {
    my $overlay = open_handle "<&=", invoke_syscall "fspick", -100, "$parameters{$_}";
    invoke_syscall "fsconfig", fileno $overlay, 7;
}

invoke_syscall "setns", fileno $_ for open_handle "<&=", $parameters{user};
chdir $parameters{directory} or die "sandbox: $parameters{directory}: $!\n";
for (my $capability = 0; syscall($parameters{prctl} + 0, 24, $capability, 0, 0, 0) == 0; $capability++) { }
invoke_syscall "capset", pack("Ll", 0x20080522, 0), "\0" x 24;
invoke_syscall "prctl", 38, 1;    # no new privileges

if ($parameters{sockets} eq "landlock") {    # its own sockets, and those in its temporary directory
    my ($move, $connect) = (1 << 13, 1 << 16);
    my $rules = open_handle "<&=", invoke_syscall "landlock_create_ruleset", pack("QQQ", $move | $connect, 0, 1), 24;
    for (["/", $move], [$parameters{temporary}, $connect]) {
        my $directory = open_handle "<", $_->[0];
        invoke_syscall "landlock_add_rule", fileno $rules, 1, pack "Ql", $_->[1], fileno $directory;
    }
    invoke_syscall "landlock_restrict_self", fileno $rules;
}

my $filter = pack "H*", $parameters{filter};
my $program = pack "S x6 P", length($filter) / 8, $filter;
if ($parameters{sockets} eq "broker") {
    my $listener = syscall $parameters{seccomp} + 0, 1, 8 | 32, $program;    # from Linux 5.19, signals do not repeat a call
    $listener = open_handle "<&=", $listener >= 0 ? $listener : invoke_syscall "seccomp", 1, 8, $program;
    send_descriptor open_handle("<&=", $parameters{broker}), $listener;
}
else {
    invoke_syscall "seccomp", 1, 0, $program;
}

$ENV{substr $_, 1} = delete $ENV{$_} for sort { length $a <=> length $b } grep /^\./, keys %ENV;

# After the fork, each page that either process writes is copied. So the parent exits without Perl's clean-up.
defined(my $child = fork) or die "sandbox: fork: $!\n";
if ($child) {
    $SIG{TERM} = "IGNORE";    # or the child would be left for a process outside to reap, whenever that does
    waitpid $child, 0;
    invoke_syscall "exit_group", $? & 127 ? 128 + ($? & 127) : $? >> 8;
}
exec { $ARGV[0] } @ARGV or die "$ARGV[0]: $!\n";
