from pathlib import Path
from dataclasses import replace
from lab.vm import bare, cpuid_patch as c, rdt, system
from lab.vm.machine import Machine, Topology
from testing.guest_pytest import CONTRACT, run_in_guest
def test_72(monkeypatch):
    d=Path('/tmp/rdt_forky'); s=system.guest_system()
    monkeypatch.setattr(bare,'guest_system',lambda v: replace(s,kernel=d/'vmlinuz',modules=sorted(d.glob('*.ko'))))
    monkeypatch.setattr(c,'_LOADS',bytes.fromhex('8b 07 8b 0a 48 89 d6')); monkeypatch.setattr(c,'_STORE',bytes.fromhex('89 07'))
    monkeypatch.setattr('lab.vm.node._BOOT_SECONDS',45)
    amd=replace(rdt.AMD,answers=(*rdt.AMD.answers,rdt.Answer(0x80000020,0,ebx=64,adds=True)))
    with bare.start_bare_guest(Machine(Topology(2,2,2,node_mebibytes=384),'cgroupfs',rdt=amd)) as g:
        print(g.read('/proc/version'))
        g.run(["mount","-t","resctrl","-o","debug","resctrl","/sys/fs/resctrl"])
        print(run_in_guest(g,[CONTRACT,Path('tests/rdt/guest/passes.py'),Path('/tmp/rdt_io.py')],'-s','-k','real or passes',PINFOLD_REAL_RESCTRL=1,PROFILE='amd'))
