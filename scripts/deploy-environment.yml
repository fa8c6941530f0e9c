# The programs that check the deployment files. `./run test deploy` creates this environment.
name: telemat-deploy
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-helm=4.2
  - docker-compose=5.5
