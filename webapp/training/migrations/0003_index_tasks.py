import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("catalog", "0005_deletion_and_import_counts"),
        ("training", "0002_errors_and_seeds"),
    ]

    operations = [
        migrations.AlterField(
            model_name="episode",
            name="stored",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="catalog.storedtask",
            ),
        ),
    ]
